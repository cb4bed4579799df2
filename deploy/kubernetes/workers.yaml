# Searches. Scale these freely: the workers of one pod share one copy of the index.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      containers:
        - name: worker
          image: vcdstream
          args: [worker, --workers, "2", --listen, "0.0.0.0:9464"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: vcdstream, key: redis-password}
            - {name: VCDSTREAM_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis"}
            - {name: VCDSTREAM_QUEUE_URL, value: "redis://:$(REDIS_PASSWORD)@queue"}
          ports: [{name: http, containerPort: 9464}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: worker}
