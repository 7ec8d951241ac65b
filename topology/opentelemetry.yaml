# Logs from OpenTelemetry, as OTLP on Kafka or on POST /v1/logs. A path finds a record's attributes, and then its
# resource's. Errors in production are critical, health checks are dropped, and an HTTP 5xx counts as an error.
input:
  topics: [logs-raw]
  group: logtriage
dead_letter: logs-dead-letter

fields:
  service: { paths: [service.name], default: unknown }
  environment: { paths: [deployment.environment.name, deployment.environment], default: unknown }
  status: { paths: [http.response.status_code, http.status_code] }
  route: { paths: [http.route, url.path] }
  exception: { paths: [exception.type] }

severity:
  cases:
    - if:
        - { status: { gte: 500, lt: 600 }, severity: { not: { gte: error } } }
        - { exception: { exists: true }, severity: unknown }
      then: error

lanes:
  - name: critical
    topic: logs-critical
    if: [{ severity: { gte: critical } }, { severity: error, environment: [prod, production] }]
    batch: { count: 1 }
  - name: high
    topic: logs-high
    if: { severity: error }
    batch: { period: 100ms }
  # After the lanes for errors, so that a failing health check is kept.
  - name: health-checks
    drop: true
    if: { route: [/healthz, /readyz, /livez] }
  - name: normal
    topic: logs-normal
    if: { severity: [warn, unknown] }
  - name: low
    topic: logs-low
    batch: { period: 5s }

annotate:
  severity: severity
  priority: lane
  service_name: service

examples:
  # A request as it arrives. `index` picks one of its records.
  - record: &request
      resourceLogs:
        - resource:
            attributes:
              - { key: service.name, value: { stringValue: checkout } }
              - { key: deployment.environment.name, value: { stringValue: production } }
          scopeLogs:
            - logRecords:
                - { severityNumber: 9, attributes: [{ key: http.route, value: { stringValue: /healthz } }] }
                - { severityNumber: 17, body: { stringValue: the card was declined twice } }
    index: 0
    expect: { lane: health-checks }
  - record: *request
    index: 1
    expect: { lane: critical, service: checkout }
  # Single records, as they are after the split.
  - record: { severity_number: 9, attributes: { http.route: /healthz, http.response.status_code: 503 } }
    expect: { lane: high, severity: error }
  - record: { body: the job ended, attributes: { exception.type: TimeoutError } }
    expect: { lane: high }
  - record: { body: "panic: assignment to entry in nil map", resource: { service.name: search } }
    expect: { lane: critical, service: search }
