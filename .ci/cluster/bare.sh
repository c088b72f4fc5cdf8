#!/usr/bin/env bash
# bare.sh CMD...: runs CMD beside an API server with no controllers, as envtest has, and takes it down.
# CMD finds its kubeconfig in $BARE_KUBECONFIG. K8S_BIN and CP_PORT are as for cp.sh.
set -euo pipefail
cp=$(dirname "$(readlink -f "$0")")/cp.sh
scratch=$(mktemp -d)
export CP_DIR=$scratch/cp CP_PORT=${CP_PORT:-16453} CP_BARE=1
trap '"$cp" down; rm -rf "$scratch"' EXIT
"$cp" up >/dev/null
BARE_KUBECONFIG=$CP_DIR/admin.kubeconfig "$@"
