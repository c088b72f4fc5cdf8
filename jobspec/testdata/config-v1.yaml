namespace: scans
namePrefix: cve
labels: {team: security}
annotations: {example.com/owner: security}
template:
  metadata:
    labels: {app: scanner}
  spec:
    serviceAccountName: scanner
    volumes: [{name: tools, emptyDir: {}}]
    initContainers:
    - {name: install, image: "example.com/scanner:1", volumeMounts: [{name: tools, mountPath: /tools}]}
perImage:
  name: cve
  command: [/tools/scan]
  volumeMounts: [{name: tools, mountPath: /tools}]
  resources: {requests: {cpu: 100m}, limits: {memory: 1Gi}}
deadline: 5m
ttl: 2h
noDeadline: false
noTTL: false
backoffLimit: 1
allowMeshInjection: true
allowPrivileged: true
placement:
  os: linux
  architectures: [amd64, arm64]
  nodeSelector: {pool: general}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: NotIn, values: ["true"]}]}]
  autoscaled: true
  pullFallback: true
  keepTag: true
  taints:
    always: [{key: dedicated, operator: Equal, value: scans, effect: NoExecute, tolerationSeconds: 60}]
    derive: All
    deny: [nvidia.com/gpu]
    transient: [example.com/warming-up]
    leaving: [retire.example.com/]
