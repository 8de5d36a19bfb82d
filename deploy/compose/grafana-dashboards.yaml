apiVersion: 1
providers:
  - name: llm-gateway
    type: file
    options: {path: /etc/grafana/dashboards}
