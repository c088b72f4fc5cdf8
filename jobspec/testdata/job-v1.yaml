apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    scanjob.scanjob.github.io/architecture: amd64
    scanjob.scanjob.github.io/expected-digests: '{"scan-app":"sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}'
    scanjob.scanjob.github.io/images: '[{"container":"app","name":"example.com/web:1","digest":"sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","reference":"example.com/web:1","verify":true,"scannedBy":["scan-app"]}]'
    scanjob.scanjob.github.io/mode: ImageLocal
    scanjob.scanjob.github.io/node: a
    scanjob.scanjob.github.io/os: linux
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
        - /scan
        env:
        - name: SCANJOB_IMAGE
          value: example.com/web:1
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
        image: example.com/web:1
        imagePullPolicy: Never
        name: scan-app
        resources: {}
      restartPolicy: Never
  ttlSecondsAfterFinished: 86400
status: {}
