# Delivers the lanes to an HTTP endpoint. It uses the ConfigMap of logtriage.yaml. First name the destination:
#   kubectl create secret generic logtriage-deliver --from-literal=LOGTRIAGE_TO=https://... \
#     --from-literal=LOGTRIAGE_FORMAT=bulk --from-literal=LOGTRIAGE_HEADERS='Authorization: ...'
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: logtriage-deliver
spec:
  serviceName: logtriage-deliver
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: logtriage-deliver }
  template:
    metadata:
      labels: { app.kubernetes.io/name: logtriage-deliver }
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
          args: [deliver, --topology, /etc/logtriage/topology.yaml, --log-format, json, --wait-for-kafka]
          env:
            - { name: KAFKA_BROKERS, value: "kafka:9092" }
            # librdkafka properties, one name=value a line.
            - name: LOGTRIAGE_PROPERTIES
              valueFrom:
                secretKeyRef: { name: logtriage-kafka, key: properties, optional: true }
          envFrom:
            - secretRef: { name: logtriage-deliver }
          ports:
            - { name: metrics, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 256Mi }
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
