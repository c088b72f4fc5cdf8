# The further rights that --copy-pull-secrets needs. Apply it after deploy.yaml, and add that flag to the Deployment.
#
# RBAC cannot tell a pull secret from another, so this lets the operator read any Secret whose
# name it knows. To limit that, replace the ClusterRoleBinding by a RoleBinding in each tenant's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: scanjob-operator-pull-secrets}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: scanjob-operator-pull-secrets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: scanjob-operator-pull-secrets}
subjects: [{kind: ServiceAccount, name: scanjob-operator, namespace: scanjob}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: scanjob-operator-pull-secrets, namespace: scanjob}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  # A Job is created suspended, and resumed once its Secret exists.
  - {apiGroups: [batch], resources: [jobs], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: scanjob-operator-pull-secrets, namespace: scanjob}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: scanjob-operator-pull-secrets}
subjects: [{kind: ServiceAccount, name: scanjob-operator, namespace: scanjob}]
