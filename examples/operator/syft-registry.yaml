# A CycloneDX SBOM of each running image, made by syft from the image's registry. It needs no image
# volumes and runs no tenant's code. Leave out --copy-pull-secrets if all images are public:
#   operator --once --scan images --mode Anywhere --copy-pull-secrets --config syft-registry.yaml --output-dir sboms
images:
  namePrefix: syft
  perImage:
    image: docker.io/anchore/syft:v1.44.0
    command: [syft, scan, "registry:$(SCANJOB_IMAGE)"]
    args:
      - --output=cyclonedx-json
      - --platform=$(SCANJOB_OS)/$(SCANJOB_ARCHITECTURE)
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
      volumes: [{name: tmp, emptyDir: {}}] # syft unpacks the image here
limiter:
  max: 5
