#!/usr/bin/env bash
# demo.sh
#   Shows five ways in which naive scan Jobs fail, each with doctor's verdict and
#   then the library's result. It uses the kind cluster of run.sh, and needs the same.
# demo.sh NODE IMAGE BUSYBOX
#   The same on the cluster that KUBECONFIG names, which must be one to play with:
#   this taints, cordons and adds nodes, and undoes that. NODE alone holds IMAGE,
#   which is in no registry. Every node can run BUSYBOX, a static busybox.
# Exit status: 0, or 1 if the cluster does not show what is claimed, or 2 on wrong usage.
set -euo pipefail
here=$(dirname "$0") namespace=scanjob-failures
source "$here/setup.sh"
source "$here/stage.sh"

cached_image() {
  scene "1. An image that one worker alone holds"
  say setup "a pod runs $image on $holder, and no registry has that image"
  naive_job scan-cached "$image" Never "affinity: {podAntiAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
        {weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {$namespace: 'yes'}}}}]}}"
  await "* ErrImageNeverPull" pod_state scan-cached
  say naive "an unpinned Job, which prefers a node with no workload, is on ${seen% *}: ${seen#* }"
  verdict scan-cached "Stuck ErrImageNeverPull"

  scan_once 0 --scan images
  expect "$holder" results Image
  say scanjob "scanned the image on $seen"
}

tainted_and_cordoned() {
  scene "2. A tainted node and a cordoned node"
  taint_and_cordon
  say setup "$holder has the taint $taint, and $other is cordoned"
  naive_node_job scan-tainted "$holder"
  naive_node_job scan-cordoned "$other"
  await "Pending Unschedulable" pod_phase scan-tainted
  say naive "the Job for $holder is $seen"
  verdict scan-tainted "Stuck Unschedulable"
  await "Pending Unschedulable" pod_phase scan-cordoned
  say naive "the Job for $other is $seen"
  verdict scan-cordoned "Stuck Unschedulable"

  scan_once 1 --scan nodes
  expect "$(nodes_but "$other")" results Node
  say scanjob "scanned $seen, each on that node"
  expect "waiting Node $other: NodeCordoned: *" summary "^waiting"
  say scanjob "$seen"
  expect 0 count_jobs $library_jobs
  restore_nodes
  scan_once 0 --scan nodes
  expect "$all_nodes" results Node
  say scanjob "once it is uncordoned, there are results for $seen"
}

windows_node() {
  scene "3. A Windows node"
  add_windows_node
  say setup "$windows is a Node object labelled Windows, with no kubelet behind it"
  naive_node_job scan-windows $windows
  await "$windows *" pod_state scan-windows
  expect windows kubectl get node $windows -o 'jsonpath={.metadata.labels.kubernetes\.io/os}'
  say naive "of one Linux Job for each node, this one is bound to $windows, whose OS is $seen"
  verdict scan-windows "Stuck *"
  expect "*cause: *runs Windows*" cat "$work/diagnosis"

  scan_once 0 --scan nodes
  expect "skipped Node $windows: OSMismatch: *" summary "^skipped"
  say scanjob "$seen"
  expect "$all_nodes" results Node
  say scanjob "scanned $seen"
  restore_nodes
}

finished_jobs() {
  scene "4. Finished Jobs"
  say setup "one scan may run at a time, and finished Jobs are kept"
  naive_operator count_jobs
  await 1 kubectl -n $namespace get jobs -l $naive_jobs -o 'jsonpath={.items[*].status.succeeded}'
  naive_operator count_jobs
  expect 1 count_jobs $naive_jobs
  say naive "an operator that counts its Jobs has scanned $seen of $node_count nodes, and starts no more"
  verdict scan-node-1 "Succeeded Completed"

  scan_once 0 --scan nodes --config "$(config_file '{limiter: {max: 1}, lifecycle: {keepSucceeded: 1h}}')"
  expect "$all_nodes" results Node
  say scanjob "scanned $seen"
  expect "$node_count" count_jobs $library_jobs
  say scanjob "$seen finished Jobs are still there, and held no slot"
}

unpullable_target() {
  scene "5. A target that cannot be pulled, ahead of healthy ones"
  say setup "one scan may run at a time; the first must pull $image, and the nodes come next"
  naive_job scan-unpullable "$image" Always ""
  await "* *ImagePull*" pod_state scan-unpullable
  say naive "the first Job is in ${seen#* }"
  verdict scan-unpullable "Stuck ImagePullFailed"
  naive_operator count_unfinished_jobs
  expect 0 count_jobs $naive_jobs,job!=scan-unpullable
  say naive "an operator that counts only unfinished Jobs has started $seen of $node_count node scans"

  # The first run leaves its stalled Job in the only slot, so that it is surely ahead.
  local flags stalled
  flags=(--mode ImagePull --config "$(config_file '{limiter: {max: 1}, images: {perImage: {imagePullPolicy: Always, command: [uname]}}}')")
  start_operator "${flags[@]}" --scan images
  await "* *ImagePull*" pods_state 'batch.kubernetes.io/job-name,!job'
  say scanjob "the first Job is in ${seen#* } too"
  stalled=$(kubectl -n $namespace get jobs -l $library_jobs -o 'jsonpath={.items[*].metadata.uid}')
  stop_operator
  start_operator "${flags[@]}" --scan images,nodes
  await "$all_nodes" results Node
  say scanjob "scanned $seen"
  await "" kubectl -n $namespace get jobs -o "jsonpath={.items[?(@.metadata.uid=='$stalled')].metadata.name}"
  say scanjob "the stalled Job gave way to them, and is gone"
  stop_operator
}

need kubectl go
if [[ $# = 0 ]]; then
  need kind
  choose_engine
  holder=$kind_holder image=$kind_image busybox=$kind_scanner
elif [[ $# = 3 && -n ${KUBECONFIG:-} ]]; then
  holder=$1 image=$2 busybox=$3
else
  usage >&2
  exit 2
fi
go -C "$here/../operator" build -o "$work/operator"
go -C "$here/../doctor" build -o "$work/doctor"
if [[ $# = 0 ]]; then prepare_kind; fi
open_stage

echo "Each failure is shown with naive Jobs, then doctor's verdict, then the example operator on scanjob."
echo "Doctor is told to call a Job stuck after seconds, where by default it allows minutes."

cached_image
tainted_and_cordoned
windows_node
finished_jobs
unpullable_target
printf '\nAll five were as claimed.\n'
