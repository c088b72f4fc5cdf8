apiVersion: scanjob.example.com/v1
kind: NodeScan
metadata:
  name: kernel
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo -n "$NODE_NAME runs $(uname -r)" >/dev/termination-log']
  placement:
    taints:
      deny: [nvidia.com/gpu]
