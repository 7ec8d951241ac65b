# A trial set-up on one machine: docker compose -f deploy/compose/compose.yaml up --build
# Post to localhost:8080/logs. Grafana is on localhost:3000, and Prometheus on localhost:9090.
x-logtriage: &logtriage
  build: { context: ../.., dockerfile: deploy/Dockerfile }
  depends_on:
    kafka: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    KAFKA_BROKERS: kafka:9092
    LOGTRIAGE_WAIT_FOR_KAFKA: "true"
    LOGTRIAGE_TOPOLOGY: /topology/default.yaml
  # The folder and not the file, so that an edit is seen whichever way an editor saves it.
  volumes: ["../../topology:/topology:ro"]

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,HOST://:29092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # Without these, transactions hang on a single broker.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:29092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  router-1:
    <<: *logtriage
    hostname: router-1
    # The port is published on loopback only.
    command: [run, --create-topics, --ingest-addr, "0.0.0.0:8080", --ingest-without-token]
    ports: ["127.0.0.1:8080:8080"]

  router-2:
    <<: *logtriage
    hostname: router-2
    command: [run, --create-topics]

  # It restarts until a router has made the topics.
  deliver:
    <<: *logtriage
    command: [deliver]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../../dashboards/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/logtriage.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/logtriage.yaml:ro
      - ../../dashboards:/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
