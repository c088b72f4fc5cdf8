# shellcheck shell=bash
# How demo.sh changes the cluster, reads it, and puts it back.
patience=120 # seconds for one step
windows=scanjob-demo-windows taint=scanjob-demo=dedicated:NoSchedule
naive_jobs=app=naive-scan library_jobs=app.kubernetes.io/managed-by=scanjob-operator
tainted="" cordoned="" operator_pid=""

say() { printf '  %-8s %s\n' "$1" "$2"; }

# scene TITLE: starts with no Job and no result.
scene() {
  printf '\n%s\n' "$1"
  kubectl -n $namespace delete jobs,configmaps -l $library_jobs --cascade=foreground --timeout "${patience}s" >/dev/null
  kubectl -n $namespace delete jobs -l $naive_jobs >/dev/null
}

not_as_claimed() {
  echo "${0##*/}: not as claimed: $*" >&2
  kubectl -n $namespace get jobs,pods -o wide >&2 || true
  tail -n 20 "$work/summary" "$work/log" >&2 2>/dev/null || true
  exit 1
}

# within SECONDS PATTERN COMMAND...: runs it until its output matches, and leaves that in $seen.
within() {
  local end=$((SECONDS + $1))
  # shellcheck disable=SC2053 # $2 is a pattern
  until seen=$("${@:3}") && [[ $seen == $2 ]]; do
    ((SECONDS < end)) || not_as_claimed "'${*:3}' gave '$seen', and not '$2'"
    sleep 1
  done
}
await() { within "$patience" "$@"; }
expect() { within 0 "$@"; }

# Reading the cluster.

# pods_state SELECTOR: prints the pod's node, and why its container waits.
pods_state() {
  kubectl -n $namespace get pods -l "$1" -o 'jsonpath={.items[*].spec.nodeName} {.items[*].status.containerStatuses[*].state.waiting.reason}'
}
pod_state() { pods_state "job=$1"; }
pod_phase() {
  kubectl -n $namespace get pods -l "job=$1" -o 'jsonpath={.items[*].status.phase} {.items[*].status.conditions[?(@.type=="PodScheduled")].reason}'
}
count_jobs() { kubectl -n $namespace get jobs -l "$1" -o name | awk 'END {print NR}'; }
count_unfinished_jobs() { kubectl -n $namespace get jobs -l "$1" -o 'jsonpath={range .items[*]}{.status.completionTime}{"\n"}{end}' | awk '!NF {n++} END {print n+0}'; }

# results KIND: prints the nodes on which the stored scans ran, less any node scan that ran on another.
results() {
  kubectl -n $namespace get configmaps -l $library_jobs -o 'jsonpath={range .items[*]}{.data.kind} {.data.name} {.data.node}{"\n"}{end}' |
    awk -v kind="$1" '$1 == kind && (kind == "Image" || $2 == $3) {print $3}' | sort | xargs
}

# diagnosis JOB: prints doctor's phase and reason. Its grace periods are minutes by default.
diagnosis() {
  "$work/doctor" -n $namespace -l "job=$1" --config "$(config_file '{grace: {scheduling: 3s, imagePull: 3s, start: 5s}}' doctor)" >"$work/diagnosis" &&
    awk -v job="$1" '$1 == job && NF > 1 {print $2, $5; exit}' "$work/diagnosis"
}

# verdict JOB PATTERN: shows the diagnosis, with its cause and cure.
verdict() {
  await "$2" diagnosis "$1"
  say doctor "${seen/ /, }"
  sed -En 's/^  (cause|cure):/           \1:/p' "$work/diagnosis"
}

# The naive operator.

# naive_job NAME IMAGE PULL-POLICY POD-SPEC-FIELD
naive_job() {
  kubectl -n $namespace create -f - >/dev/null <<YAML
apiVersion: batch/v1
kind: Job
metadata: {name: $1, labels: {app: naive-scan, job: $1}}
spec:
  template:
    metadata: {labels: {app: naive-scan, job: $1}}
    spec:
      restartPolicy: Never
      containers: [{name: scan, image: "$2", imagePullPolicy: $3, command: [uname]}]
      $4
YAML
}

# naive_node_job NAME NODE
naive_node_job() {
  local hostname
  hostname=$(kubectl get node "$2" -o 'jsonpath={.metadata.labels.kubernetes\.io/hostname}')
  naive_job "$1" "$busybox" IfNotPresent "nodeSelector: {kubernetes.io/hostname: '$hostname'}"
}

# naive_operator COUNTER: makes one pass over the nodes, and starts a scan whenever COUNTER finds the slot free.
naive_operator() {
  local node number=0
  for node in $holder $(nodes_but "$holder"); do
    number=$((number + 1))
    if [[ $(count_jobs job=scan-node-$number) = 0 && $("$1" $naive_jobs) = 0 ]]; then naive_node_job scan-node-$number "$node"; fi
  done
}

# The example operator.

# config_file TEXT [NAME]: prints the path of a file with that text.
config_file() { echo "$1" >"$work/${2:-operator}.yaml" && echo "$work/${2:-operator}.yaml"; }

# operator FLAG...: replaces the shell, so that a background job's id is the operator's.
operator() { exec "$work/operator" -n $namespace -l $namespace --leader-elect=false --scanner-image "$busybox" "$@" >"$work/summary" 2>"$work/log"; }

# scan_once STATUS FLAG...: runs the operator to its end, which must have that exit status.
scan_once() {
  local status=0
  (operator --once --timeout "${patience}s" "${@:2}") || status=$?
  [[ $status = "$1" ]] || not_as_claimed "the operator exited with $status, and not $1"
}
summary() { grep "$1" "$work/summary"; }

start_operator() {
  operator "$@" &
  operator_pid=$!
}

stop_operator() {
  [[ -n $operator_pid ]] || return 0
  kill "$operator_pid" 2>/dev/null || true
  wait "$operator_pid" || true
  operator_pid=""
}

# The nodes.

nodes_but() { tr ' ' '\n' <<<"$all_nodes" | grep -vxF "$1" | xargs; }

taint_and_cordon() {
  tainted=$holder cordoned=$other
  kubectl taint --overwrite node "$tainted" $taint >/dev/null
  kubectl cordon "$cordoned" >/dev/null
}

# add_windows_node: it reads Ready for some 40 seconds, until its kubelet is missed.
add_windows_node() {
  kubectl create -f - >/dev/null <<YAML
apiVersion: v1
kind: Node
metadata:
  name: $windows
  labels: {kubernetes.io/hostname: $windows, kubernetes.io/os: windows, kubernetes.io/arch: amd64}
status:
  nodeInfo: {operatingSystem: windows, architecture: amd64}
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
  conditions: [{type: Ready, status: "True", lastHeartbeatTime: "$(date -u +%Y-%m-%dT%H:%M:%SZ)"}]
YAML
  await "" kubectl get node $windows -o 'jsonpath={.spec.taints}' # Every new node is tainted for a moment.
}

# restore_nodes: tries each step even if another fails.
restore_nodes() {
  local status=0
  [[ -z $tainted ]] || kubectl taint node "$tainted" $taint- >/dev/null || status=1
  [[ -z $cordoned ]] || kubectl uncordon "$cordoned" >/dev/null || status=1
  tainted="" cordoned=""
  kubectl delete node $windows --ignore-not-found >/dev/null || status=1
  # No kubelet will confirm that these have stopped.
  kubectl -n $namespace delete jobs -l job=scan-windows >/dev/null || status=1
  kubectl -n $namespace delete pods --field-selector spec.nodeName=$windows --force >/dev/null 2>&1 || true
  return $status
}

# open_stage: checks the nodes, and starts the workload.
open_stage() {
  local workers
  kubectl delete node $windows --ignore-not-found >/dev/null # A killed run may have left it.
  kubectl wait --for condition=Ready --timeout 3m nodes --all >/dev/null
  all_nodes=$(kubectl get nodes -o 'jsonpath={range .items[*]}{.metadata.name}{"\n"}{end}' | sort | xargs)
  node_count=$(awk '{print NF}' <<<"$all_nodes")
  # A node that has just turned Ready keeps a taint for a few seconds.
  for _ in {1..10}; do
    workers=$(kubectl get nodes -o 'jsonpath={range .items[*]}{.metadata.name} {.spec.unschedulable}{.spec.taints}{"\n"}{end}' | awk 'NF == 1 {print $1}')
    if grep -qxF "$holder" <<<"$workers" && other=$(grep -vxF -m 1 "$holder" <<<"$workers"); then
      trap close_stage EXIT
      start_workload $namespace "$holder" "$image" >/dev/null
      kubectl label namespace $namespace pod-security.kubernetes.io/enforce=privileged >/dev/null # Node scans mount the node's files.
      return
    fi
    sleep 1
  done
  fail "$holder and one more node must have no taint and no cordon; such nodes are: $(xargs <<<"${workers:-none}")"
}

close_stage() {
  local status=$?
  stop_operator
  restore_nodes || status=1
  kubectl delete namespace $namespace --ignore-not-found --timeout 3m >/dev/null || status=1
  remove_local_files
  exit $status
}
