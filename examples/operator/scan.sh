# Reports on the file system at $1. It runs in any image, even one with no shell,
# since $0 is a static busybox and it calls nothing else.
root=${1%/} os=unknown packages=0
for file in "$root/usr/lib/os-release" "$root/etc/os-release"; do
  # The file is a tenant's, so it is read and never sourced.
  name=$("$0" sed -n 's/^PRETTY_NAME=//p' "$file" 2>/dev/null | "$0" head -n 1 | "$0" tr -cd ' !#-&(-~' | "$0" cut -c 1-200)
  os=${name:-$os}
done
count() { packages=$((packages + $("$0" cat "$@" 2>/dev/null | "$0" grep -c "$pattern"))); }
pattern='^Status: .* installed$' count "$root/var/lib/dpkg/status"
pattern='^Package: ' count "$root"/var/lib/dpkg/status.d/*
pattern='^P:' count "$root/lib/apk/db/installed"
if [ "$packages" = 0 ]; then packages=unknown; fi
printf 'node=%s\nos=%s\npackages=%s\n' "$NODE_NAME" "$os" "$packages"
