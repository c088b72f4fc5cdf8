# A CycloneDX SBOM of each running image, made by syft from a read-only mount of it:
#   operator --once --scan images --config syft.yaml --output-dir sboms
images:
  namePrefix: syft
  perImage:
    image: docker.io/anchore/syft:v1.44.0
    command: [syft, scan, "dir:$(SCANJOB_IMAGE_PATH)"]
    args:
      - --output=cyclonedx-json
      - --override-default-catalogers=image # what is installed, not what lock files ask for
      - --source-name=$(SCANJOB_IMAGE_NAME)
      - --source-version=$(SCANJOB_IMAGE_DIGEST)
    env:
      - {name: PATH, value: "/:/usr/local/bin:/usr/bin:/bin"} # Anchore's image has the program at /syft
      - {name: HOME, value: /tmp}
      - {name: SYFT_CHECK_FOR_APP_UPDATE, value: "false"}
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
