# Container logs from Fluent Bit's kubernetes filter. Health checks are dropped,
# an HTTP 5xx counts as an error, and production outranks the other namespaces.
input:
  topics: ["${LOGS_TOPIC:-logs-raw}"]
  group: logtriage
dead_letter: logs-dead-letter

# Where Fluent Bit puts the parsed line when Merge_Log_Key is set.
wrappers: [log_processed]

fields:
  namespace: { paths: [kubernetes.namespace_name], default: unknown }
  app: { paths: [kubernetes.labels.app.kubernetes.io/name, kubernetes.labels.app] }
  criticality: { paths: [kubernetes.labels.criticality], default: standard }
  status: { paths: [http.status, res.statusCode, status] }
  path: { paths: [http.path, req.url, path] }
  agent: { paths: [http.user_agent, req.headers.user-agent, user_agent] }

severity:
  cases:
    - if: { status: { gte: 500, lt: 600 }, severity: { not: { gte: error } } }
      then: error

rules:
  - name: environment
    cases:
      - { if: { namespace: kube-system }, then: production }
      - { if: { namespace: { regex: "^prod(uction)?($|-)" } }, then: production }
    else: other
  - name: severity_score
    score: add
    cases:
      - { if: { severity: { gte: critical } }, then: 100 }
      - { if: { severity: error }, then: 50 }
      - { if: { severity: [warn, unknown] }, then: 20 }
    else: 10
  - name: weight
    score: multiply
    cases:
      - { if: { environment: production, criticality: high }, then: 2 }
      - { if: { environment: production }, then: 1.5 }
    else: 1

lanes:
  - name: critical
    topic: logs-critical
    if: { score: { gte: 100 } }
    batch: { count: 1 }
  - name: high
    topic: logs-high
    if: { score: { gte: 50 } }
    batch: { period: 100ms }
  # After the lanes for errors, so that a failing health check is kept.
  - name: health-checks
    drop: true
    if:
      - { path: [/healthz, /readyz, /livez] }
      - { agent: { prefix: kube-probe/ } }
  - name: normal
    topic: logs-normal
    if: { score: { gte: 20 } }
  - name: low
    topic: logs-low
    batch: { period: 5s }

annotate:
  severity: severity
  priority: lane
  priority_score: score
  app_name: app

examples:
  - record:
      log: '{"level":60,"time":1773480413589,"msg":"heap exhausted"}'
      kubernetes: { namespace_name: dev, labels: { app.kubernetes.io/name: shop } }
    expect: { lane: critical, severity: fatal, app: shop }
  - record:
      log: '{"level":"info","http":{"status":503,"path":"/pay"}}'
      kubernetes: { namespace_name: prod-eu, labels: { criticality: high } }
    expect: { lane: critical, severity: error, score: 100 }
  - record:
      log_processed: { level: info, status: "502" }
      kubernetes: { namespace_name: staging }
    expect: { lane: high, environment: other }
  - record: { log: '{"level":"info","path":"/healthz","status":200}' }
    expect: { lane: health-checks }
  - record: { log: '{"level":"info","path":"/healthz","status":500}' }
    expect: { lane: high }
  - record:
      log: "W0314 09:26:53.589793       1 reflector.go:7] watch ended"
      kubernetes: { namespace_name: kube-system }
    expect: { lane: normal, score: 30 }
