#!/usr/bin/env bash
# run.sh [OPERATOR-FLAG...]
#   Creates the kind cluster "scanjob", loads an image onto one worker, runs the
#   example operator once and shows the results. Needs kind, kubectl, go, and
#   docker or podman.
#     KIND_NODE_IMAGE             the node image; by default Kubernetes 1.34.3
#     KIND_EXPERIMENTAL_PROVIDER  the engine; by default the first that answers
# run.sh NODE IMAGE [OPERATOR-FLAG...]
#   The same on the cluster that KUBECONFIG names, where NODE already holds IMAGE.
set -euo pipefail
here=$(dirname "$0") namespace=scanjob-demo
source "$here/setup.sh"

need kubectl go
if [[ $# = 0 || $1 == -* ]]; then
  need kind
  choose_engine
  node=$kind_holder image=$kind_image on_kind=true
elif [[ $# = 1 || $2 == -* || -z ${KUBECONFIG:-} ]]; then
  usage >&2
  exit 2
else
  node=$1 image=$2 on_kind=false
  shift 2
fi

# Whatever can fail without a cluster comes first, since a cluster takes minutes.
go -C "$here/../operator" build -o "$work/operator"
"$work/operator" "$@" --help >/dev/null 2>"$work/error" || fail "$(head -n 1 "$work/error")"

if $on_kind; then
  scanner="" previous=""
  for argument; do
    if [[ $previous == --scanner-image || $argument == --scanner-image=* ]]; then scanner=${argument#--scanner-image=}; fi
    previous=$argument
  done
  prepare_kind "$scanner"
  set -- "$@" --scanner-image $kind_scanner
else
  kubectl wait --for condition=Ready --timeout 3m nodes --all
fi
start_workload $namespace "$node" "$image"

status=0
"$work/operator" --once -n $namespace -l scanjob-demo "$@" || status=$?
kubectl -n $namespace get configmaps -l app.kubernetes.io/managed-by=scanjob-operator --sort-by .data.kind \
  -o custom-columns=KIND:.data.kind,IMAGE:.data.image,RAN-ON:.data.node,OS:.data.os,PACKAGES:.data.packages
exit $status
