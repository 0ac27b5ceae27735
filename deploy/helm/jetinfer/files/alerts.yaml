# Every gateway reports the whole mesh, so each rule takes the max over them before it sums.
# The gateways must be scraped as job="jetinfer". The chart puts its own job in that place.
groups:
  - name: jetinfer
    rules:
      - alert: JetinferNoGateway
        expr: absent(up{job="jetinfer"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway can be scraped, so no other alert can fire. Check the gateways, and Prometheus's key.

      - alert: JetinferGatewayDown
        expr: up{job="jetinfer"} == 0 and on (job) up{job="jetinfer"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Gateway {{ $labels.instance }} cannot be scraped, while others can.

      - alert: JetinferBrokerUnavailable
        expr: max by (job) (jetinfer_queue_state_up{job="jetinfer"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway can read JetStream's state. The broker is away, or its cluster has no majority.

      # A model that has scaled to zero desires no replica until it has work that is due.
      - alert: JetinferNoReplica
        expr: |
          max by (job, model) (jetinfer_desired_replicas{job="jetinfer"}) > 0
          and max by (job, model) (jetinfer_replicas{job="jetinfer"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Model {{ $labels.model }} needs a replica and has none. /api/replicas shows errors of loading.

      - alert: JetinferTooFewReplicas
        expr: |
          max by (job, model) (jetinfer_desired_replicas{job="jetinfer"})
          > (max by (job, model) (jetinfer_replicas{job="jetinfer"}) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Model {{ $labels.model }} needs {{ $value }} replicas and has fewer.

      # The callers' own mistakes are left out.
      - alert: JetinferErrors
        expr: |
          sum by (job, model) (max by (job, model, version, lane, code) (
            rate(jetinfer_requests_total{job="jetinfer", code=~"model_.+|internal|unavailable|deadline_exceeded"}[5m])))
          / sum by (job, model) (max by (job, model, version, lane, code) (rate(jetinfer_requests_total{job="jetinfer"}[5m])))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Model {{ $labels.model }} fails {{ $value | humanizePercentage }} of its requests.

      - alert: JetinferQueueFull
        expr: max by (job, model, lane) (rate(jetinfer_requests_total{job="jetinfer", code="queue_full"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.lane }} queue of model {{ $labels.model }} is refusing requests.

      - alert: JetinferSlowQueue
        expr: max by (job, model) (jetinfer_queue_oldest_age_seconds{job="jetinfer", lane="live"}) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Callers of model {{ $labels.model }} have been waiting for {{ $value | humanizeDuration }}.

      - alert: JetinferBottleneck
        expr: max by (job, model, step) (jetinfer_ensemble_bottleneck{job="jetinfer"}) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Ensemble {{ $labels.model }} is held up by {{ with $labels.step }}step {{ . }}{{ else }}its own admit limit{{ end }}.

      - alert: JetinferGPUMemoryFull
        expr: |
          max by (job, gpu) (jetinfer_gpu_memory_used_bytes{job="jetinfer"} / jetinfer_gpu_memory_total_bytes{job="jetinfer"}) > 0.97
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.gpu }} has {{ $value | humanizePercentage }} of its memory in use.'

      - alert: JetinferGPUHot
        expr: max by (job, gpu) (jetinfer_gpu_temperature_celsius{job="jetinfer"}) > 85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.gpu }} is at {{ $value }} °C.'
