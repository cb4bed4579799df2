# The store: the library and the log.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      containers:
        - name: redis
          image: redis:7.2-bookworm
          command: [redis-server, --requirepass, $(REDISCLI_AUTH), --save, ""]
          args:
            [--appendonly, "yes", --appendfsync, always, --maxmemory, 4gb, --maxmemory-policy, noeviction]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: vcdstream, key: redis-password}
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            periodSeconds: 2
          resources:
            requests: {cpu: 200m, memory: 4Gi}
            limits: {memory: 6Gi}  # A rewrite of the append-only file needs room above maxmemory.
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports: [{name: redis, port: 6379}]
---
# Jobs, locks and heartbeats. It persists nothing, and there are never two of it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: queue
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: queue}
  template:
    metadata:
      labels: {app: queue}
    spec:
      containers:
        - name: redis
          image: redis:7.2-bookworm
          command: [redis-server, --requirepass, $(REDISCLI_AUTH), --save, ""]
          args: [--appendonly, "no"]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: vcdstream, key: redis-password}
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            periodSeconds: 2
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: queue
spec:
  selector: {app: queue}
  ports: [{name: redis, port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [redis, queue]}]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: app, operator: In, values: [daemon, worker]}]
      ports: [{port: 6379}]
