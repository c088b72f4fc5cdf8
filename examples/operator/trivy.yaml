# A CycloneDX SBOM of each running image, made by trivy from a read-only mount of it:
#   operator --once --scan images --config trivy.yaml --output-dir sboms
#
# For an image with a jar, trivy downloads its Java database of several hundred MB, despite
# --offline-scan, and fails if it cannot. In a closed cluster add --java-db-repository with a
# mirror, or mount a filled cache and add --cache-dir and --skip-java-db-update.
images:
  namePrefix: trivy
  perImage:
    image: docker.io/aquasec/trivy:0.70.0
    command: [trivy, rootfs]
    args:
      - --format=cyclonedx # lists packages only, so it needs no vulnerability database
      - --timeout=15m # the Job's deadline; trivy would stop after five minutes
      - --offline-scan
      - --skip-version-check
      - --disable-telemetry
      - $(SCANJOB_IMAGE_PATH)
    env:
      - {name: HOME, value: /tmp}
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 2Gi}
    securityContext:
      # On OpenShift, delete the next two lines and pass --run-as-user=-1.
      runAsUser: 65534
      runAsGroup: 65534
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    volumeMounts: [{name: tmp, mountPath: /tmp}]
  template:
    spec:
      volumes: [{name: tmp, emptyDir: {}}]
  placement:
    mount: true
    taints:
      # kubeadm's etcd, API server and scheduler run only on nodes with this taint.
      always: node-role.kubernetes.io/control-plane:NoSchedule
limiter:
  max: 5
  maxPerNode: 2
