# kubectl apply -k deploy/kubernetes, once the secret is there. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: vcdstream
resources: [namespace.yaml, redis.yaml, daemon.yaml, workers.yaml]

images:
  - name: vcdstream
    newName: registry.example.org/vcdstream  # where you pushed it
    newTag: 0.1.0

# What every pod must be, to pass the "restricted" Pod Security Standard.
patches:
  - target:
      kind: Deployment|StatefulSet
    patch: |
      - {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
      - {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
      - op: add
        path: /spec/template/spec/securityContext
        value:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
