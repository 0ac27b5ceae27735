# A whole mesh on one host, serving the digits example: ./make-secrets && docker compose up --build
name: jetinfer

x-jetinfer: &jetinfer
  image: jetinfer:cpu
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A replica may take --drain-timeout twice: for the callers that it admitted, and then for its models.
  stop_grace_period: 75s

x-broker: &broker
  <<: *jetinfer
  command: [broker, --config, /etc/jetinfer/nats.conf]
  configs: [{source: nats, target: /etc/jetinfer/nats.conf}]
  healthcheck: &healthcheck
    test: [CMD, python3, -c, &probe "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])", "http://127.0.0.1:8222/healthz"]
    interval: 10s
    start_period: 5m

x-broker-environment: &broker-environment
  NATS_PASSWORD: ${NATS_PASSWORD:?run ./make-secrets first}
  NATS_ROUTE_PASSWORD: ${NATS_ROUTE_PASSWORD:?run ./make-secrets first}
  NATS_ROUTES: >-
    ["nats://route:${NATS_ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-3:6222"]

x-service: &service
  <<: *jetinfer
  # This has the services drain before the brokers stop.
  depends_on: [nats-1, nats-2, nats-3]
  environment: &environment
    JETINFER_NATS: "nats://jetinfer:${NATS_PASSWORD}@nats-1:4222,nats://jetinfer:${NATS_PASSWORD}@nats-2:4222,nats://jetinfer:${NATS_PASSWORD}@nats-3:4222"
    JETINFER_REPLICAS: "3"
  volumes: ["cache:/var/cache/jetinfer"]

x-replica: &replica
  <<: *service
  healthcheck:
    <<: *healthcheck
    test: [CMD, python3, -c, *probe, "http://127.0.0.1:8002/v2/health/ready"]

services:
  nats-1:
    <<: *broker
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile, target: cpu}
    environment: {<<: *broker-environment, NATS_NAME: nats-1}
    volumes: ["nats-1:/var/lib/jetinfer"]
  nats-2:
    <<: *broker
    environment: {<<: *broker-environment, NATS_NAME: nats-2}
    volumes: ["nats-2:/var/lib/jetinfer"]
  nats-3:
    <<: *broker
    environment: {<<: *broker-environment, NATS_NAME: nats-3}
    volumes: ["nats-3:/var/lib/jetinfer"]

  push:
    <<: *service
    command: [push, /models]
    restart: on-failure:5
    volumes: ["cache:/var/cache/jetinfer", "${MODELS:-../../examples/digits}:/models:ro"]

  gateway:
    <<: *service
    command: [gateway, --http, "0.0.0.0:8000", --grpc, "0.0.0.0:8001", --keys, /run/secrets/keys]
    secrets: [keys]
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python3, -c, *probe, "http://127.0.0.1:8000/v2/health/ready"]

  preprocess:
    <<: *replica
    command: [preprocess, --health, "127.0.0.1:8002"]
  model:
    <<: *replica
    command: [model, --health, "127.0.0.1:8002"]
  ensemble:
    <<: *replica
    command: [ensemble, --health, "127.0.0.1:8002"]
    # Ensembles drain while their steps still serve.
    depends_on: [model, preprocess]

  # It asks for no password, so it has no port on the host. Grafana's Explore runs queries.
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [metrics-key]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/jetinfer/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./make-secrets first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/jetinfer.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/jetinfer.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/jetinfer.yaml:ro
      - ../helm/jetinfer/files/dashboard.json:/etc/grafana/dashboards/jetinfer.json:ro
      - grafana:/var/lib/grafana

configs:
  nats: {file: ./nats.conf}

secrets:
  keys: {file: ./secrets/keys.yaml}
  metrics-key: {file: ./secrets/metrics-key}

volumes:
  cache:
  grafana:
  nats-1:
  nats-2:
  nats-3:
  prometheus:
