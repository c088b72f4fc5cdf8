#!/usr/bin/env bash
# run.sh: creates a kind cluster, loads an image onto one worker, runs the example
#   operator once and shows the results. Needs kind, docker, kubectl and go.
# run.sh NODE IMAGE [OPERATOR-FLAG...]: the same on the cluster that KUBECONFIG
#   names, where NODE already holds IMAGE.
set -euo pipefail
here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
need() { for tool; do command -v "$tool" >/dev/null || { echo "run.sh needs $tool" >&2; exit 2; }; done; }
need kubectl go

if [ $# = 0 ]; then
  need kind docker
  set -- scanjob-worker2 localhost/only-here:1
  kind get clusters | grep -x scanjob >/dev/null || kind create cluster --config "$here/cluster.yaml"
  kind get kubeconfig --name scanjob >"$work/kubeconfig"
  export KUBECONFIG=$work/kubeconfig
  docker build -t "$2" - <<<'FROM alpine:3.22'
  kind load docker-image --name scanjob --nodes "$1" "$2"
elif [ $# = 1 ] || [[ $1 == -* ]] || [ -z "${KUBECONFIG:-}" ]; then
  sed -n '2,5s/^# //p' "$0" >&2
  exit 2
fi
node=$1 image=$2 namespace=scanjob-demo

kubectl wait --for condition=Ready --timeout 3m nodes --all
kubectl create namespace $namespace --dry-run=client -o yaml | kubectl apply -f -
kubectl -n $namespace apply -f - <<YAML
apiVersion: apps/v1
kind: Deployment
metadata: {name: only-here}
spec:
  selector: {matchLabels: {scanjob-demo: "yes"}}
  template:
    metadata: {labels: {scanjob-demo: "yes"}}
    spec:
      nodeName: $node
      terminationGracePeriodSeconds: 1
      containers: [{name: app, image: "$image", imagePullPolicy: Never, command: [sleep, "86400"]}]
YAML
kubectl -n $namespace rollout status --timeout 3m deployment/only-here

go -C "$here/../operator" build -o "$work/operator"
status=0
"$work/operator" --once -n $namespace -l scanjob-demo "${@:3}" || status=$?
kubectl -n $namespace get configmaps -l app.kubernetes.io/managed-by=scanjob-operator --sort-by .data.kind \
  -o custom-columns=KIND:.data.kind,IMAGE:.data.image,RAN-ON:.data.node,OS:.data.os,PACKAGES:.data.packages
exit $status
