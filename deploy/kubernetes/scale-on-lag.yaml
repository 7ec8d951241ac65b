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
        bootstrapServers: kafka:9092
        consumerGroup: logtriage
        topic: logs-raw
        offsetResetPolicy: earliest
        # For each replica. Keep it above what arrives within the slowest lane's period, which is lag by design.
        lagThreshold: "500000"
