global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # Each gateway must be a target of its own, which Compose's DNS provides however many there are.
  - job_name: jetinfer
    authorization: {credentials_file: /run/secrets/metrics-key}
    dns_sd_configs: [{names: [gateway], type: A, port: 8000}]
