apiVersion: v1
kind: Namespace
metadata:
  name: vcdstream
  labels:
    pod-security.kubernetes.io/enforce: restricted
