# Decodes the sources, serves the console, and keeps evidence on its volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: daemon
spec:
  replicas: 1  # A second one stands by, and takes over the sources of one that fails.
  serviceName: daemon
  selector:
    matchLabels: {app: daemon}
  template:
    metadata:
      labels: {app: daemon}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: daemon
          image: vcdstream
          args: [run, --workers, "0"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: vcdstream, key: redis-password}
            - {name: VCDSTREAM_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis"}
            - {name: VCDSTREAM_QUEUE_URL, value: "redis://:$(REDIS_PASSWORD)@queue"}
            - {name: VCDSTREAM_CONFIG, value: /etc/vcdstream/vcdstream.toml}
            - name: TZ  # A container is in UTC otherwise, which shifts schedules and broadcast days.
              valueFrom:
                secretKeyRef: {name: vcdstream, key: timezone}
            - name: VCDSTREAM_TOKEN
              valueFrom:
                secretKeyRef: {name: vcdstream, key: token}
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
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/vcdstream, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: config  # A secret, since the URLs of sources and webhooks hold passwords.
          secret:
            secretName: vcdstream
            items: [{key: vcdstream.toml, path: vcdstream.toml}]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
# The console. Clips are on one daemon's volume, so requests must not be spread over a stand-by.
apiVersion: v1
kind: Service
metadata:
  name: daemon
spec:
  selector: {app: daemon, statefulset.kubernetes.io/pod-name: daemon-0}
  publishNotReadyAddresses: true  # The console works while no search worker is ready.
  ports: [{name: http, port: 9464}]
