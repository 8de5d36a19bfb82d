# One gateway, with Prometheus and Grafana. See docs/deploying.md.
name: llm-gateway

services:
  gateway:
    build: ../..
    image: llm-gateway
    restart: unless-stopped
    ports: ["8080:8080"]
    environment:
      API_KEY: ${API_KEY:?set it to the key that clients will send}
      ADMIN_KEY: ${ADMIN_KEY:?set it to a second key, for the status page}
      METRICS_KEY: ${METRICS_KEY:?set it to a third key, with which Prometheus sees each key's usage}
    volumes:
      # The folder, because a mounted file stays the old one when an editor replaces it.
      - ./gateway:/etc/llm-gateway:ro
      - state:/var/lib/llm-gateway
    extra_hosts: ["host.docker.internal:host-gateway"]
    stop_grace_period: 315s # timeouts.shutdown, and a margin
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets: [metrics_key]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for Grafana's user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/llm-gateway.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/llm-gateway.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/llm-gateway.json:ro
      - grafana:/var/lib/grafana

secrets:
  metrics_key: {environment: METRICS_KEY}

volumes:
  state:
  prometheus:
  grafana:
