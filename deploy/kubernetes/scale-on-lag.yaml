# Needs KEDA. With it in place, remove `replicas` from the StatefulSet.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: logtriage
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: logtriage }
  minReplicaCount: 2
  # More replicas than input partitions would stand idle.
  maxReplicaCount: 6
  triggers:
    - type: kafka
      metadata:
        # KEDA resolves this in its own namespace, so it needs the full name.
        bootstrapServers: kafka.default.svc.cluster.local:9092
        consumerGroup: logtriage
        topic: logs-raw
        offsetResetPolicy: earliest
        # For each replica. Keep it above what arrives within the slowest lane's period, which is lag by design.
        lagThreshold: "500000"
      # For a cluster that needs a login, add this, with the Secret that the TriggerAuthentication names:
      # authenticationRef: { name: logtriage-kafka }
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: logtriage-kafka
spec:
  # kubectl create secret generic logtriage-keda --from-literal=sasl=scram_sha512 --from-literal=tls=enable \
  #   --from-literal=username=... --from-literal=password=...
  secretTargetRef:
    - { parameter: sasl, name: logtriage-keda, key: sasl }
    - { parameter: tls, name: logtriage-keda, key: tls }
    - { parameter: username, name: logtriage-keda, key: username }
    - { parameter: password, name: logtriage-keda, key: password }
