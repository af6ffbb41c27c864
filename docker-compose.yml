# A trial stack on one machine: docker compose --profile sample up --build
# Only the console has a login, so every port is published on loopback only. See docs/guides/production.md.
name: stream-ad

x-stream-ad: &stream-ad
  build: {context: ., dockerfile: deploy/Dockerfile}
  environment:
    KAFKA_BROKERS: kafka:19092
  depends_on:
    kafka: {condition: service_healthy}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  # It publishes no port, so that there can be several: --scale worker=3
  worker: &worker
    <<: *stream-ad
    restart: unless-stopped
    command:
      - run
      - /topologies/${TOPOLOGY:-payments.yaml}
      - --host=0.0.0.0
      - --alertmanager=http://alertmanager:9093
      - --remote-write=http://prometheus:9090
      - --console=http://127.0.0.1:9465
    volumes: ["./topologies:/topologies:ro", "kernels:/var/cache/stream-ad"]
    stop_grace_period: 60s # for the last snapshot
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  # For a topology with a network. It needs NVIDIA's container toolkit: --profile gpu
  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: {context: ., dockerfile: deploy/Dockerfile, args: {EXTRAS: "[neural]"}}
    command: [run, "/topologies/${GPU_TOPOLOGY:-tickets.yaml}", --host=0.0.0.0, "--alertmanager=http://alertmanager:9093"]
    networks:
      default: {aliases: [worker]} # where Prometheus looks
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  # Other containers can reach it, so it needs a token. Without CONSOLE_TOKEN, its log has a random one.
  console:
    <<: *stream-ad
    restart: unless-stopped
    ports: ["127.0.0.1:9465:9465"]
    environment:
      KAFKA_BROKERS: kafka:19092
      STREAM_AD_CONSOLE_TOKEN: ${CONSOLE_TOKEN:-}
    entrypoint: [sh, -c]
    command:
      - |
        if [ -z "$$STREAM_AD_CONSOLE_TOKEN" ]; then
          export STREAM_AD_CONSOLE_TOKEN=$$(python -c 'import secrets; print(secrets.token_hex(16))')
          echo "Sign in with the token $$STREAM_AD_CONSOLE_TOKEN"
        fi
        exec stream-ad console "/topologies/${TOPOLOGY:-payments.yaml}" --host=0.0.0.0
    volumes: ["./topologies:/topologies:ro", "kernels:/var/cache/stream-ad"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9465/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  # Made-up payments for over half an hour, with a fault every 30 seconds.
  sample:
    <<: *stream-ad
    profiles: [sample]
    entrypoint: [sh, -c]
    command:
      - >-
        python /topologies/payments.py --count 400000 |
        stream-ad produce - --topic payments --key merchant.id --partitions 3 --rate 200
    volumes: ["./topologies:/topologies:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, --web.enable-remote-write-receiver]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./deploy/alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone may look. Nobody can log in, so Grafana's well-known first password opens nothing.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/firing.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      timeout: 5s
      start_period: 60s

volumes:
  alertmanager:
  kafka:
  kernels:
  prometheus:
