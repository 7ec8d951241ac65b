# Set the image and KAFKA_BROKERS, then: kubectl apply -f deploy/kubernetes/logtriage.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: logtriage-topology
data:
  # An edit to the rules is picked up without a restart.
  topology.yaml: |
    input:
      topics: [logs-raw]
      group: logtriage
    dead_letter: logs-dead-letter
    lanes:
      - { name: critical, topic: logs-critical, if: { severity: { gte: critical } }, batch: { count: 1 } }
      - { name: high, topic: logs-high, if: { severity: error }, batch: { period: 100ms } }
      - { name: normal, topic: logs-normal, if: { severity: [warn, unknown] } }
      - { name: low, topic: logs-low, batch: { period: 5s } }
    annotate:
      severity: severity
      priority: lane
    examples:
      - { record: { level: fatal }, expect: { lane: critical } }
---
apiVersion: v1
kind: Service
metadata:
  name: logtriage
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: logtriage }
  ports:
    - { name: metrics, port: 9464 }
    - { name: ingest, port: 8080 }
---
# A pod's name survives its restart, so it fences its crashed self at once and gets its partitions back.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: logtriage
spec:
  serviceName: logtriage
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: logtriage }
  template:
    metadata:
      labels: { app.kubernetes.io/name: logtriage }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set LOGTRIAGE_* variables for each Service named so.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: logtriage
          image: logtriage:0.2.0
          args: [run, --topology, /etc/logtriage/topology.yaml, --log-format, json, --wait-for-kafka]
          env:
            - { name: KAFKA_BROKERS, value: "kafka:9092" }
            # The memory limit is for LOGTRIAGE_MEMORY (128MiB), this, and 128 MiB for the rest. Change them together.
            - { name: LOGTRIAGE_MAX_INFLATED, value: 256MiB }
            # librdkafka properties, one name=value a line.
            - name: LOGTRIAGE_PROPERTIES
              valueFrom:
                secretKeyRef: { name: logtriage-kafka, key: properties, optional: true }
          # HTTP ingest starts if this Secret exists. It adds up to 200 MiB. Make it with:
          #   kubectl create secret generic logtriage-ingest \
          #     --from-literal=LOGTRIAGE_INGEST_ADDR=0.0.0.0:8080 --from-literal=LOGTRIAGE_INGEST_TOKEN=...
          envFrom:
            - secretRef: { name: logtriage-ingest, optional: true }
          ports:
            - { name: metrics, containerPort: 9464 }
            - { name: ingest, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # No subPath: Kubernetes does not update such mounts.
            - { name: topology, mountPath: /etc/logtriage }
      volumes:
        - name: topology
          configMap: { name: logtriage-topology }
