# Runs the command in $3 and after, and prints the line $1 and then the command's
# standard output as gzip in base64. The end of its standard error goes to the
# file $2, and its exit status is kept. $0 is a static busybox, so the image
# needs no shell and no writable folder.
set -o pipefail
header=$1 messages=$2
shift 2
# Process 1 ignores SIGTERM unless it has a trap, and runs a trap only between commands or in wait.
trap 'exit 143' TERM
echo "$header"
{
  # The runtime adds about 40 bytes to each line of a log, so the lines are long.
  { (exec "$@") 2>&1 >&3 3>&- | "$0" tail -c 500 >>"$messages"; } 3>&1 | "$0" gzip | "$0" base64 -w 8000
} &
wait $!
