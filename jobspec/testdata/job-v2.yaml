apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    scanjob.scanjob.github.io/architecture: amd64
    scanjob.scanjob.github.io/images: '[{"container":"app","name":"example.com/web:1","digest":"sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","reference":"example.com/web@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","scannedBy":["scan-app"]}]'
    scanjob.scanjob.github.io/mode: ImageLocal
    scanjob.scanjob.github.io/node: a
    scanjob.scanjob.github.io/os: linux
    scanjob.scanjob.github.io/source: '{"namespace":"shop","pod":"web","imagePullSecrets":[{"name":"pull"}]}'
    scanjob.scanjob.github.io/subject-api-version: v1
    scanjob.scanjob.github.io/subject-kind: Pod
    scanjob.scanjob.github.io/subject-name: web
    scanjob.scanjob.github.io/subject-namespace: shop
    scanjob.scanjob.github.io/subject-uid: pod-shop-web
  creationTimestamp: null
  labels:
    scanjob.scanjob.github.io/mode: ImageLocal
    scanjob.scanjob.github.io/node: a
    scanjob.scanjob.github.io/scanner: scan
    scanjob.scanjob.github.io/subject-kind: Pod
    scanjob.scanjob.github.io/subject-name: web
    scanjob.scanjob.github.io/subject-namespace: shop
  name: scan-web-7kf3fz4lih5m
  namespace: shop
spec:
  activeDeadlineSeconds: 900
  backoffLimit: 0
  completions: 1
  parallelism: 1
  template:
    metadata:
      annotations:
        consul.hashicorp.com/connect-inject: "false"
        karpenter.sh/do-not-disrupt: "true"
        linkerd.io/inject: disabled
      creationTimestamp: null
      labels:
        istio.io/dataplane-mode: none
        kuma.io/sidecar-injection: disabled
        scanjob.scanjob.github.io/mode: ImageLocal
        scanjob.scanjob.github.io/node: a
        scanjob.scanjob.github.io/scanner: scan
        scanjob.scanjob.github.io/subject-kind: Pod
        scanjob.scanjob.github.io/subject-name: web
        scanjob.scanjob.github.io/subject-namespace: shop
        sidecar.istio.io/inject: "false"
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
              matchFields:
              - key: metadata.name
                operator: In
                values:
                - a
      automountServiceAccountToken: false
      containers:
      - command:
        - /.scanjob/busybox
        - sh
        - -c
        - |
          # Runs the command in $3 and after, and prints the line $1 and then the command's
          # standard output as gzip in base64. The end of its standard error goes to the
          # file $2, and its exit status is kept. $0 is a static busybox, so the image
          # needs no shell and no writable folder.
          set -o pipefail
          header=$1 messages=$2
          shift 2
          # Process 1 ignores SIGTERM unless it has a trap, and runs a trap only between commands or in wait.
          trap 'exit 143' TERM
          echo "$header"
          {
            # The runtime adds about 40 bytes to each line of a log, so the lines are long.
            { (exec "$@") 2>&1 >&3 3>&- | "$0" tail -c 500 >>"$messages"; } 3>&1 | "$0" gzip | "$0" base64 -w 8000
          } &
          wait $!
        - /.scanjob/busybox
        - scanjob-operator gzip+base64
        - /dev/termination-log
        - /scan
        env:
        - name: SCANJOB_IMAGE
          value: example.com/web@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
        - name: SCANJOB_IMAGE_NAME
          value: example.com/web:1
        - name: SCANJOB_IMAGE_DIGEST
          value: sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
        - name: SCANJOB_CONTAINER
          value: app
        - name: SCANJOB_OS
          value: linux
        - name: SCANJOB_ARCHITECTURE
          value: amd64
        - name: SCANJOB_MODE
          value: ImageLocal
        - name: SCANJOB_SUBJECT_KIND
          value: Pod
        - name: SCANJOB_SUBJECT_NAMESPACE
          value: shop
        - name: SCANJOB_SUBJECT_NAME
          value: web
        image: example.com/web@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
        imagePullPolicy: Never
        name: scan-app
        resources: {}
        securityContext:
          allowPrivilegeEscalation: false
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: File
        volumeMounts:
        - mountPath: /.scanjob
          name: scanjob-tools
          readOnly: true
      imagePullSecrets:
      - name: pull
      initContainers:
      - command:
        - cp
        - /bin/busybox
        - /.scanjob/busybox
        image: example.com/busybox:1
        name: scanjob-tools
        resources: {}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /.scanjob
          name: scanjob-tools
      restartPolicy: Never
      volumes:
      - emptyDir: {}
        name: scanjob-tools
  ttlSecondsAfterFinished: 86400
status: {}
