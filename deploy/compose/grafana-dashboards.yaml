apiVersion: 1
providers:
  - {name: jetinfer, type: file, options: {path: /etc/grafana/dashboards}}
