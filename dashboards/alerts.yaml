# Prometheus alert rules. docs/monitoring.md has a runbook paragraph under each alert's name.
groups:
  - name: logtriage
    rules:
      - alert: LogtriageNotRouting
        expr: |
          group by (job) (max_over_time(logtriage_assigned_partitions[1d]))
          unless sum by (job) (logtriage_assigned_partitions) > 0
          or absent_over_time(logtriage_assigned_partitions[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica holds an input partition.
      - alert: LogtriageNotReady
        expr: logtriage_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot do its work. Its /readyz says why.
      - alert: LogtriagePartitionPaused
        expr: sum by (job) (logtriage_paused_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A partition cannot be read past some offset.
      - alert: LogtriageInputLagging
        expr: max by (job) (logtriage_input_lag_seconds) > 120
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Records that cannot overtake wait over two minutes in the raw backlog.
      - alert: LogtriageTopLaneSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (
            rate(logtriage_routing_latency_seconds_bucket[5m])
            and on (job, instance, lane) logtriage_lane_info{rank="1"}
          )) > 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Records take over five seconds to reach the top lane.
      - alert: LogtriageOvertakeListFull
        expr: sum by (job) (increase(logtriage_overtake_list_full_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Top-lane records wait in the backlog, since too many are ahead of it already.
      - alert: LogtriageOvertakeOutrun
        expr: sum by (job) (increase(logtriage_overtake_skipped_offsets_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Records arrive too fast for every critical one to overtake.
      - alert: LogtriageTransactionsFailing
        expr: sum by (job, instance) (increase(logtriage_transactions_total{outcome!="committed"}[10m])) > 10
        labels: { severity: warning }
        annotations:
          summary: Transactions keep failing.
      - alert: LogtriageRecordsLost
        expr: |
          sum by (job) (increase(logtriage_input_lost_records_total[30m])) > 0
          or sum by (job) (increase(logtriage_deliver_lost_records_total[30m])) > 0
          or sum by (job) (increase(logtriage_input_resets_total[30m])) > 0
          or sum by (job) (logtriage_input_lost_records_total unless logtriage_input_lost_records_total offset 30m) > 0
          or sum by (job) (logtriage_deliver_lost_records_total unless logtriage_deliver_lost_records_total offset 30m) > 0
        labels: { severity: critical }
        annotations:
          summary: Kafka removed records before they were read.
      - alert: LogtriageIngestLoss
        expr: sum by (job) (increase(logtriage_ingest_lost_records_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A posted record was too large to be kept whole anywhere.
      - alert: LogtriageRulesRefused
        expr: logtriage_rules_last_reload_successful == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The topology file was refused, and a restart would fail or change the input.
      - alert: LogtriageSeverityUnread
        expr: |
          sum by (job) (rate(logtriage_unknown_severity_records_total[15m]))
          / sum by (job) (rate(logtriage_routed_records_total[15m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a quarter of the records have no severity that logtriage can read.
      - alert: LogtriageDeliveryStalled
        expr: |
          sum by (job) (logtriage_deliver_backlog_records) > 0
          and sum by (job) (rate(logtriage_deliver_records_total[3m])) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Records wait in the lanes and none is delivered.
      - alert: LogtriageLaneStalled
        expr: |
          sum by (job, instance, lane) (min_over_time(logtriage_deliver_backlog_records[10m])) > 0
          and sum by (job, instance, lane) (rate(logtriage_deliver_records_total[10m])) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: One lane has had records waiting for ten minutes, and none delivered.
      - alert: LogtriageRecordsHeld
        expr: sum by (job, lane) (logtriage_deliver_held_records) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The destination keeps refusing some records.
      - alert: LogtriageDeliveryGone
        expr: |
          group by (job, group) (max_over_time(logtriage_deliver_info[1d]))
          unless group by (job, group) (logtriage_deliver_info)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of a deliver group is running.
