# Run with `promtool test rules`. Each alert stays quiet while all is well, and fires once it is not.
rule_files: [alerts.yaml]
tests:
  - name: the last replica loses its partitions
    interval: 1m
    input_series:
      - { series: 'logtriage_assigned_partitions{job="lt", instance="a"}', values: 6x5 0x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageNotRouting, exp_alerts: [] }
      - eval_time: 9m
        alertname: LogtriageNotRouting
        exp_alerts:
          - exp_labels: { job: lt, severity: critical }
            exp_annotations: { summary: "No replica holds an input partition." }
  - name: the last replica of one job is gone, beside a live job
    interval: 1m
    input_series:
      - { series: 'logtriage_assigned_partitions{job="live", instance="b"}', values: 6x15 }
      - { series: 'logtriage_assigned_partitions{job="lt", instance="a"}', values: 6x5 stale }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageNotRouting, exp_alerts: [] }
      - eval_time: 9m
        alertname: LogtriageNotRouting
        exp_alerts:
          - exp_labels: { job: lt, severity: critical }
            exp_annotations: { summary: "No replica holds an input partition." }
  - name: lag outgrows the slowest lane's period
    interval: 1m
    input_series:
      - { series: 'logtriage_input_lag_seconds{job="lt", instance="a"}', values: 60x5 200x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageInputLagging, exp_alerts: [] }
      - eval_time: 9m
        alertname: LogtriageInputLagging
        exp_alerts:
          - exp_labels: { job: lt, severity: critical }
            exp_annotations: { summary: "Records that cannot overtake wait over two minutes in the raw backlog." }
  - name: only the top lane's latency counts
    interval: 1m
    input_series:
      - { series: 'logtriage_lane_info{job="lt", instance="a", lane="top", rank="1"}', values: 1x30 }
      - { series: 'logtriage_lane_info{job="lt", instance="a", lane="low", rank="2"}', values: 1x30 }
      - { series: 'logtriage_routing_latency_seconds_bucket{job="lt", instance="a", lane="top", le="1"}', values: 0+60x12 720x18 }
      - { series: 'logtriage_routing_latency_seconds_bucket{job="lt", instance="a", lane="top", le="30"}', values: 0+60x30 }
      - { series: 'logtriage_routing_latency_seconds_bucket{job="lt", instance="a", lane="top", le="+Inf"}', values: 0+60x30 }
      - { series: 'logtriage_routing_latency_seconds_bucket{job="lt", instance="a", lane="low", le="1"}', values: 0x30 }
      - { series: 'logtriage_routing_latency_seconds_bucket{job="lt", instance="a", lane="low", le="30"}', values: 0+900x30 }
      - { series: 'logtriage_routing_latency_seconds_bucket{job="lt", instance="a", lane="low", le="+Inf"}', values: 0+900x30 }
    alert_rule_test:
      - { eval_time: 12m, alertname: LogtriageTopLaneSlow, exp_alerts: [] }
      - eval_time: 25m
        alertname: LogtriageTopLaneSlow
        exp_alerts:
          - exp_labels: { job: lt, severity: warning }
            exp_annotations: { summary: "Records take over five seconds to reach the top lane." }
  - name: one abort is normal and a stream of them is not
    interval: 1m
    input_series:
      - { series: 'logtriage_transactions_total{job="lt", instance="a", outcome="aborted"}', values: 0 1x9 1+5x9 }
      - { series: 'logtriage_transactions_total{job="lt", instance="a", outcome="committed"}', values: 0+900x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: LogtriageTransactionsFailing, exp_alerts: [] }
      - eval_time: 16m
        alertname: LogtriageTransactionsFailing
        exp_alerts:
          - exp_labels: { job: lt, instance: a, severity: warning }
            exp_annotations: { summary: "Transactions keep failing." }
  - name: retention overtakes a running replica
    interval: 1m
    input_series:
      - { series: 'logtriage_input_lost_records_total{job="lt", instance="a"}', values: 0x40 70x9 }
    alert_rule_test:
      - { eval_time: 39m, alertname: LogtriageRecordsLost, exp_alerts: [] }
      - eval_time: 43m
        alertname: LogtriageRecordsLost
        exp_alerts:
          - exp_labels: { job: lt, severity: critical }
            exp_annotations: { summary: "Kafka removed records before they were read." }
  - name: a replica finds the loss before its first scrape
    interval: 1m
    input_series:
      - { series: 'logtriage_input_lost_records_total{job="lt", instance="a"}', values: 70x60 }
    alert_rule_test:
      - { eval_time: 50m, alertname: LogtriageRecordsLost, exp_alerts: [] }
      - eval_time: 1m
        alertname: LogtriageRecordsLost
        exp_alerts:
          - exp_labels: { job: lt, severity: critical }
            exp_annotations: { summary: "Kafka removed records before they were read." }
  - name: a bad file stays in place
    interval: 1m
    input_series:
      - { series: 'logtriage_rules_last_reload_successful{job="lt", instance="a"}', values: 1x5 0x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageRulesRefused, exp_alerts: [] }
      - eval_time: 9m
        alertname: LogtriageRulesRefused
        exp_alerts:
          - exp_labels: { job: lt, instance: a, severity: warning }
            exp_annotations: { summary: "The topology file was refused, and a restart would fail or change the input." }
  - name: a producer changes its format
    interval: 1m
    input_series:
      - { series: 'logtriage_unknown_severity_records_total{job="lt", instance="a"}', values: 0+5x20 100+90x40 }
      - { series: 'logtriage_routed_records_total{job="lt", instance="a"}', values: 0+100x61 }
    alert_rule_test:
      - { eval_time: 20m, alertname: LogtriageSeverityUnread, exp_alerts: [] }
      - eval_time: 55m
        alertname: LogtriageSeverityUnread
        exp_alerts:
          - exp_labels: { job: lt, severity: warning }
            exp_annotations: { summary: "Over a quarter of the records have no severity that logtriage can read." }
  - name: the destination stops taking records
    interval: 1m
    input_series:
      - { series: 'logtriage_deliver_backlog_records{job="lt", instance="a"}', values: 500x20 }
      - { series: 'logtriage_deliver_records_total{job="lt", instance="a"}', values: 0+100x5 500x14 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageDeliveryStalled, exp_alerts: [] }
      - eval_time: 14m
        alertname: LogtriageDeliveryStalled
        exp_alerts:
          - exp_labels: { job: lt, severity: critical }
            exp_annotations: { summary: "Records wait in the lanes and none is delivered." }
  - name: a replica loses Kafka
    interval: 1m
    input_series:
      - { series: 'logtriage_ready{job="lt", instance="a"}', values: 1x5 0x9 }
    alert_rule_test:
      - { eval_time: 6m, alertname: LogtriageNotReady, exp_alerts: [] }
      - eval_time: 7m
        alertname: LogtriageNotReady
        exp_alerts:
          - exp_labels: { job: lt, instance: a, severity: critical }
            exp_annotations: { summary: "A replica cannot do its work. Its /readyz says why." }
  - name: a batch cannot be decoded
    interval: 1m
    input_series:
      - { series: 'logtriage_paused_partitions{job="lt", instance="a"}', values: 0x5 1x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriagePartitionPaused, exp_alerts: [] }
      - eval_time: 7m
        alertname: LogtriagePartitionPaused
        exp_alerts:
          - exp_labels: { job: lt, severity: critical }
            exp_annotations: { summary: "A partition cannot be read past some offset." }
  - name: one lane stands while another moves
    interval: 1m
    input_series:
      - { series: 'logtriage_deliver_backlog_records{job="lt", instance="a", lane="top"}', values: 5x30 }
      - { series: 'logtriage_deliver_records_total{job="lt", instance="a", lane="top"}', values: 0+100x30 }
      - { series: 'logtriage_deliver_backlog_records{job="lt", instance="a", lane="low"}', values: 5x30 }
      - { series: 'logtriage_deliver_records_total{job="lt", instance="a", lane="low"}', values: 0+100x5 500x24 }
    alert_rule_test:
      - { eval_time: 12m, alertname: LogtriageLaneStalled, exp_alerts: [] }
      - eval_time: 18m
        alertname: LogtriageLaneStalled
        exp_alerts:
          - exp_labels: { job: lt, instance: a, lane: low, severity: warning }
            exp_annotations: { summary: "One lane has had records waiting for ten minutes, and none delivered." }
  - name: one deliver group dies beside another
    interval: 1m
    input_series:
      - { series: 'logtriage_deliver_info{job="lt", instance="a", group="pager"}', values: 1x5 stale }
      - { series: 'logtriage_deliver_info{job="lt", instance="b", group="store"}', values: 1x15 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageDeliveryGone, exp_alerts: [] }
      - eval_time: 9m
        alertname: LogtriageDeliveryGone
        exp_alerts:
          - exp_labels: { job: lt, group: pager, severity: critical }
            exp_annotations: { summary: "No replica of a deliver group is running." }
  - name: a posted record fits no topic
    interval: 1m
    input_series:
      - { series: 'logtriage_ingest_lost_records_total{job="lt", instance="a"}', values: 0x5 1x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageIngestLoss, exp_alerts: [] }
      - eval_time: 7m
        alertname: LogtriageIngestLoss
        exp_alerts:
          - exp_labels: { job: lt, severity: warning }
            exp_annotations: { summary: "A posted record was too large to be kept whole anywhere." }
  - name: a list fills
    interval: 1m
    input_series:
      - { series: 'logtriage_overtake_list_full_total{job="lt", instance="a"}', values: 0x5 40x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageOvertakeListFull, exp_alerts: [] }
      - eval_time: 7m
        alertname: LogtriageOvertakeListFull
        exp_alerts:
          - exp_labels: { job: lt, severity: warning }
            exp_annotations: { summary: "Top-lane records wait in the backlog, since too many are ahead of it already." }
  - name: arrivals outrun the scout
    interval: 1m
    input_series:
      - { series: 'logtriage_overtake_skipped_offsets_total{job="lt", instance="a"}', values: 0x5 40x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: LogtriageOvertakeOutrun, exp_alerts: [] }
      - eval_time: 7m
        alertname: LogtriageOvertakeOutrun
        exp_alerts:
          - exp_labels: { job: lt, severity: warning }
            exp_annotations: { summary: "Records arrive too fast for every critical one to overtake." }
  - name: a record stays held
    interval: 1m
    input_series:
      - { series: 'logtriage_deliver_held_records{job="lt", instance="a", lane="top"}', values: 1 0x4 1x9 }
    alert_rule_test:
      - { eval_time: 8m, alertname: LogtriageRecordsHeld, exp_alerts: [] }
      - eval_time: 13m
        alertname: LogtriageRecordsHeld
        exp_alerts:
          - exp_labels: { job: lt, lane: top, severity: warning }
            exp_annotations: { summary: "The destination keeps refusing some records." }
