# The example operator, with the least rights that it works with.
# Build its image with the Dockerfile beside this file.
apiVersion: v1
kind: Namespace
metadata:
  name: scanjob
  labels:
    # Node scans mount the node's files. With "--scan images", restricted will do.
    pod-security.kubernetes.io/enforce: privileged
---
# Scans take this class if it exists. Without it, a scan on a full node evicts pods of negative priority.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: scanjob}
value: 0
preemptionPolicy: Never
description: Scans wait for room, and evict no other pod.
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: scanjob-operator, namespace: scanjob}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: scanjob-operator}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [scanjob], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: scanjob-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: scanjob-operator}
subjects: [{kind: ServiceAccount, name: scanjob-operator, namespace: scanjob}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: scanjob-operator, namespace: scanjob}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [scanjob-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: scanjob-operator, namespace: scanjob}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: scanjob-operator}
subjects: [{kind: ServiceAccount, name: scanjob-operator, namespace: scanjob}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: scanjob-operator, namespace: scanjob}
data:
  config.yaml: |
    images:
      placement:
        taints:
          # kubeadm's etcd, API server and scheduler run only on nodes with this taint.
          always: node-role.kubernetes.io/control-plane:NoSchedule
    limiter:
      max: 5
      maxPerNode: 2
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: scanjob-operator, namespace: scanjob}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: scanjob-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: scanjob-operator}
    spec:
      serviceAccountName: scanjob-operator
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: operator
          image: localhost/scanjob-operator:dev
          command: [/bin/operator]
          args:
            - --config=/etc/scanjob/config.yaml
            - --scanner-image=docker.io/library/busybox:1.37-musl
          resources:
            requests: {cpu: 50m, memory: 224Mi}
          securityContext:
            runAsUser: 65534 # on OpenShift, delete this line and add --run-as-user=-1 to args
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts: [{name: config, mountPath: /etc/scanjob, readOnly: true}]
      volumes: [{name: config, configMap: {name: scanjob-operator}}]
