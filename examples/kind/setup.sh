# shellcheck shell=bash
# What run.sh and demo.sh share: the kind cluster, its images and the workload.
# They set $here to this folder, and source this file.
cluster=scanjob
nodes=("$cluster"-{control-plane,worker,worker2})
kind_holder=$cluster-worker2 kind_image=localhost/only-here:1 kind_scanner=localhost/scanjob-scanner:1
node_image=${KIND_NODE_IMAGE:-kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48}
work=$(mktemp -d)
engine="" added_images=""

remove_local_files() {
  local image
  for image in $added_images; do "$engine" rmi "$image" >/dev/null 2>&1 || true; done
  rm -rf "$work"
}
trap remove_local_files EXIT

fail() { echo "${0##*/}: $*" >&2; exit 2; }
usage() { sed -n '2,/^[^#]/s/^# //p' "$0"; }
need() { for tool; do command -v "$tool" >/dev/null || fail "$tool is not installed"; done; }

# choose_engine: a client with no engine behind it does not count.
choose_engine() {
  local candidate why=""
  for candidate in ${KIND_EXPERIMENTAL_PROVIDER:-docker podman}; do
    if ! command -v "$candidate" >/dev/null; then
      why+="; $candidate is not installed"
    elif ! "$candidate" info >/dev/null 2>&1; then
      why+="; '$candidate info' fails, so start its engine"
    else
      engine=$candidate
      # kind speaks to podman in another way, even when it is called docker.
      if [[ $("$engine" --version 2>/dev/null) == podman* ]] && command -v podman >/dev/null; then engine=podman; fi
      export KIND_EXPERIMENTAL_PROVIDER=$engine
      return
    fi
  done
  fail "kind needs a container engine$why"
}

# build_archive NAME BASE ARCHIVE: saves BASE under a local name. A build yields
# one platform, whereas kind cannot load some pulled multi-platform images.
build_archive() {
  "$engine" image inspect "$2" >/dev/null 2>&1 || added_images="$2 $added_images"
  added_images="$1 $added_images"
  mkdir -p "$work/context"
  echo "FROM $2" >"$work/context/Dockerfile"
  "$engine" build -t "$1" "$work/context" || fail "$engine could not get the image $2"
  "$engine" save -o "$3" "$1"
}

# on_whole_cluster COMMAND...: runs one that fails if a node is missing or stopped.
on_whole_cluster() {
  "$@" 2>"$work/error" ||
    fail "the kind cluster $cluster is stopped or half made. Run 'kind delete cluster --name $cluster' and try again. ($(tail -n 1 "$work/error"))"
}

# start_cluster: creates it, or checks that the one that exists is whole.
start_cluster() {
  local node
  if kind get clusters | grep -x $cluster >/dev/null; then
    echo "Using the existing kind cluster $cluster, with the node image that it has."
  else
    kind create cluster --config "$here/cluster.yaml" --image "$node_image"
  fi
  export KUBECONFIG=$work/kubeconfig
  on_whole_cluster kind get kubeconfig --name $cluster >"$KUBECONFIG"
  # A stopped node reads Ready for most of a minute, so ask the engine.
  for node in "${nodes[@]}"; do on_whole_cluster "$engine" exec "$node" true; done
  # A worker may register after kind returns.
  for node in "${nodes[@]}"; do on_whole_cluster kubectl wait --for create --timeout 2m "node/$node" >/dev/null; done
  on_whole_cluster kubectl wait --for condition=Ready --timeout 3m "${nodes[@]/#/node/}"
}

# deployed_busybox: prints the scanner image of the operator's manifests, in full, as containerd names it.
deployed_busybox() {
  local name
  name=$(sed -n 's/^ *- --scanner-image=//p' "$here/../operator/deploy.yaml")
  [[ -n $name ]] || fail "deploy.yaml names no --scanner-image"
  if [[ $name == */* ]]; then echo "$name"; else echo "docker.io/library/$name"; fi
}

# prepare_kind [SCANNER]: starts the cluster. $kind_holder alone gets $kind_image. Every
# node gets SCANNER as $kind_scanner, and the busybox that deploy.yaml names, its default.
prepare_kind() {
  local node busybox loaded_busybox=$kind_scanner
  busybox=$(deployed_busybox)
  build_archive $kind_image alpine:3.22 "$work/target.tar"
  build_archive $kind_scanner "${1:-$busybox}" "$work/scanner.tar"
  if [[ ${1:-$busybox} != "$busybox" ]]; then
    loaded_busybox=localhost/scanjob-busybox:1
    build_archive $loaded_busybox "$busybox" "$work/busybox.tar"
  fi
  start_cluster
  kind load image-archive --name $cluster --nodes $kind_holder "$work/target.tar"
  kind load image-archive --name $cluster "$work/scanner.tar"
  if [[ $loaded_busybox != "$kind_scanner" ]]; then kind load image-archive --name $cluster "$work/busybox.tar"; fi
  # It is named on the nodes, since a build under that name would replace the engine's own copy.
  for node in "${nodes[@]}"; do
    "$engine" exec "$node" ctr --namespace k8s.io images tag --force $loaded_busybox "$busybox" >/dev/null
  done
}

# start_workload NAMESPACE NODE IMAGE: runs a cached image in a new namespace, with the label NAMESPACE=yes.
start_workload() {
  # An earlier run's results would count as scanned, and its pod may run an older image.
  kubectl delete namespace "$1" --ignore-not-found --timeout 3m
  kubectl create namespace "$1"
  kubectl -n "$1" apply -f - <<YAML
apiVersion: apps/v1
kind: Deployment
metadata: {name: only-here}
spec:
  selector: {matchLabels: {$1: "yes"}}
  template:
    metadata: {labels: {$1: "yes"}}
    spec:
      nodeName: $2
      terminationGracePeriodSeconds: 1
      containers: [{name: app, image: "$3", imagePullPolicy: Never, command: [sleep, "86400"]}]
YAML
  kubectl -n "$1" rollout status --timeout 3m deployment/only-here
}

for argument; do [[ $argument != -h && $argument != --help ]] || { usage; exit; }; done
