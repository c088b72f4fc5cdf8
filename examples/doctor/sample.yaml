# A made-up namespace of scan Jobs, cut down to the fields that matter.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: worker-1, labels: {kubernetes.io/hostname: worker-1}}
  status:
    conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-03-01T12:00:00Z"}]
- apiVersion: v1
  kind: Node
  metadata: {name: worker-2, labels: {kubernetes.io/hostname: worker-2}}
  status:
    conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-03-01T12:00:00Z"}]

- apiVersion: batch/v1
  kind: Job
  metadata: {name: scan-api, namespace: scans, uid: scan-api, creationTimestamp: "2026-03-01T09:10:00Z"}
  spec:
    backoffLimit: 0
    template:
      spec:
        containers: [{name: scanner}]
  status:
    startTime: "2026-03-01T09:10:00Z"
    active: 1
- apiVersion: v1
  kind: Pod
  metadata:
    name: scan-api-x7k2p
    namespace: scans
    creationTimestamp: "2026-03-01T09:10:00Z"
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: scan-api, uid: scan-api}]
  spec: {nodeName: worker-2}
  status:
    phase: Pending
    containerStatuses:
    - name: scanner
      state: {waiting: {reason: ErrImageNeverPull, message: 'Container image "api:2.4" is not present with pull policy of Never'}}

- apiVersion: batch/v1
  kind: Job
  metadata: {name: scan-cart, namespace: scans, uid: scan-cart, creationTimestamp: "2026-03-01T10:30:00Z"}
  spec:
    backoffLimit: 0
    template:
      spec:
        containers: [{name: scanner}]
  status:
    startTime: "2026-03-01T10:30:00Z"
    active: 1
- apiVersion: v1
  kind: Pod
  metadata:
    name: scan-cart-x7k2p
    namespace: scans
    creationTimestamp: "2026-03-01T10:30:00Z"
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: scan-cart, uid: scan-cart}]
  spec: {nodeName: worker-1}
  status:
    phase: Running
    containerStatuses:
    - name: istio-proxy
      state: {running: {}}
    - name: scanner
      state: {terminated: {exitCode: 0, reason: Completed, finishedAt: "2026-03-01T10:30:40Z"}}

- apiVersion: batch/v1
  kind: Job
  metadata: {name: scan-ml, namespace: scans, uid: scan-ml, creationTimestamp: "2026-03-01T11:40:00Z"}
  spec:
    backoffLimit: 0
    template:
      spec:
        containers: [{name: scanner}]
  status:
    startTime: "2026-03-01T11:40:00Z"
    failed: 1
    conditions: [{type: Failed, status: "True", reason: BackoffLimitExceeded, lastTransitionTime: "2026-03-01T11:42:00Z"}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: scan-ml-x7k2p
    namespace: scans
    creationTimestamp: "2026-03-01T11:40:00Z"
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: scan-ml, uid: scan-ml}]
  spec: {nodeName: worker-1}
  status:
    phase: Failed
    containerStatuses:
    - name: scanner
      state: {terminated: {exitCode: 137, reason: OOMKilled, finishedAt: "2026-03-01T11:41:58Z"}}

- apiVersion: batch/v1
  kind: Job
  metadata: {name: scan-node-spot-7, namespace: scans, uid: scan-node-spot-7, creationTimestamp: "2026-03-01T02:00:00Z"}
  spec:
    backoffLimit: 0
    template:
      spec:
        containers: [{name: scanner}]
        nodeSelector: {kubernetes.io/hostname: spot-7}
        hostPID: true
  status:
    startTime: "2026-03-01T02:00:00Z"
    active: 1
- apiVersion: v1
  kind: Pod
  metadata:
    name: scan-node-spot-7-x7k2p
    namespace: scans
    creationTimestamp: "2026-03-01T02:00:00Z"
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: scan-node-spot-7, uid: scan-node-spot-7}]
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: "False"
      reason: Unschedulable
      message: "0/2 nodes are available: 2 node(s) didn't match Pod's node affinity/selector."

- apiVersion: batch/v1
  kind: Job
  metadata: {name: scan-node-worker-1, namespace: scans, uid: scan-node-worker-1, creationTimestamp: "2026-03-01T11:59:30Z"}
  spec:
    backoffLimit: 0
    template:
      spec:
        containers: [{name: scanner}]
        volumes: [{name: root, hostPath: {path: /}}]
  status:
    startTime: "2026-03-01T11:59:30Z"
    active: 1
- apiVersion: v1
  kind: Pod
  metadata:
    name: scan-node-worker-1-x7k2p
    namespace: scans
    creationTimestamp: "2026-03-01T11:59:30Z"
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: scan-node-worker-1, uid: scan-node-worker-1}]
  spec: {nodeName: worker-2}
  status:
    phase: Running
    containerStatuses:
    - name: scanner
      state: {running: {}}

- apiVersion: batch/v1
  kind: Job
  metadata: {name: scan-search, namespace: scans, uid: scan-search, creationTimestamp: "2026-03-01T11:45:00Z"}
  spec:
    backoffLimit: 0
    template:
      spec:
        containers: [{name: scanner}]
  status:
    startTime: "2026-03-01T11:45:00Z"
- apiVersion: v1
  kind: Event
  metadata: {name: scan-search.1, namespace: scans}
  involvedObject: {kind: Job, name: scan-search, namespace: scans, uid: scan-search}
  type: Warning
  reason: FailedCreate
  message: 'Error creating: pods "scan-search-b4n9q" is forbidden: exceeded quota: scans, requested: pods=1, used: pods=4, limited: pods=4'
  lastTimestamp: "2026-03-01T11:59:00Z"
