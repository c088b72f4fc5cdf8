# From this folder:
#   CGO_ENABLED=0 GOOS=linux go build -o operator .
#   docker build -t localhost/scanjob-operator:dev .
FROM scratch
COPY operator /bin/operator
ENTRYPOINT ["/bin/operator"]
