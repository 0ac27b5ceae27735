# For `promtool test rules`. Gateways a and b report the same mesh, and each alert must come once.
rule_files: [../../../deploy/helm/jetinfer/files/alerts.yaml]
tests:
  - name: gateways go away one after the other
    interval: 1m
    input_series:
      - {series: 'up{job="jetinfer", instance="a"}', values: 1+0x10 0+0x20}
      - {series: 'up{job="jetinfer", instance="b"}', values: 1+0x20 0+0x10}
      - {series: 'up{job="other", instance="c"}', values: 1+0x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: JetinferGatewayDown}
      - eval_time: 18m
        alertname: JetinferGatewayDown
        exp_alerts:
          - exp_labels: {severity: warning, job: jetinfer, instance: a}
            exp_annotations: {summary: "Gateway a cannot be scraped, while others can."}
      - {eval_time: 18m, alertname: JetinferNoGateway}
      - {eval_time: 28m, alertname: JetinferGatewayDown}
      - eval_time: 28m
        alertname: JetinferNoGateway
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No gateway can be scraped, so no other alert can fire. Check the gateways, and Prometheus's key."}

  - name: one gateway loses the broker, and then both
    interval: 1m
    input_series:
      - {series: 'jetinfer_queue_state_up{job="jetinfer", instance="a"}', values: 0+0x20}
      - {series: 'jetinfer_queue_state_up{job="jetinfer", instance="b"}', values: 1+0x10 0+0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: JetinferBrokerUnavailable}
      - eval_time: 15m
        alertname: JetinferBrokerUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, job: jetinfer}
            exp_annotations: {summary: "No gateway can read JetStream's state. The broker is away, or its cluster has no majority."}

  - name: replicas are missing, too few, or at zero for want of work
    interval: 1m
    input_series:
      - {series: 'jetinfer_replicas{job="jetinfer", instance="a", model="missing"}', values: 0+0x20}
      - {series: 'jetinfer_desired_replicas{job="jetinfer", instance="a", model="missing"}', values: 1+0x20}
      - {series: 'jetinfer_replicas{job="jetinfer", instance="a", model="idle"}', values: 0+0x20}
      - {series: 'jetinfer_desired_replicas{job="jetinfer", instance="a", model="idle"}', values: 0+0x20}
      - {series: 'jetinfer_replicas{job="jetinfer", instance="a", model="short"}', values: 2+0x20}
      - {series: 'jetinfer_replicas{job="jetinfer", instance="b", model="short"}', values: 2+0x20}
      - {series: 'jetinfer_desired_replicas{job="jetinfer", instance="a", model="short"}', values: 3+0x20}
      - {series: 'jetinfer_desired_replicas{job="jetinfer", instance="b", model="short"}', values: 3+0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: JetinferNoReplica}
      - eval_time: 20m
        alertname: JetinferNoReplica
        exp_alerts:
          - exp_labels: {severity: critical, job: jetinfer, model: missing}
            exp_annotations: {summary: Model missing needs a replica and has none. /api/replicas shows errors of loading.}
      - eval_time: 20m
        alertname: JetinferTooFewReplicas
        exp_alerts:
          - exp_labels: {severity: warning, job: jetinfer, model: short}
            exp_annotations: {summary: Model short needs 3 replicas and has fewer.}

  - name: a model fails, another is sent bad input, and a third is full
    interval: 30s
    input_series:
      - {series: 'jetinfer_requests_total{job="jetinfer", instance="a", model="sick", lane="live", code="ok"}', values: 0+90x40}
      - {series: 'jetinfer_requests_total{job="jetinfer", instance="b", model="sick", lane="live", code="ok"}', values: 5000+90x40}
      - {series: 'jetinfer_requests_total{job="jetinfer", instance="a", model="sick", lane="live", code="model_crashed"}', values: 0+10x40}
      - {series: 'jetinfer_requests_total{job="jetinfer", instance="b", model="sick", lane="live", code="model_crashed"}', values: 70+10x40}
      - {series: 'jetinfer_requests_total{job="jetinfer", instance="a", model="misused", lane="live", code="invalid_input"}', values: 0+10x40}
      - {series: 'jetinfer_requests_total{job="jetinfer", instance="a", model="full", lane="live", code="queue_full"}', values: 0+10x40}
      - {series: 'jetinfer_requests_total{job="jetinfer", instance="a", model="once", lane="live", code="queue_full"}', values: 0+0x25 9+0x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: JetinferErrors
        exp_alerts:
          - exp_labels: {severity: critical, job: jetinfer, model: sick}
            exp_annotations: {summary: Model sick fails 10% of its requests.}
      - eval_time: 15m
        alertname: JetinferQueueFull
        exp_alerts:
          - exp_labels: {severity: warning, job: jetinfer, model: full, lane: live}
            exp_annotations: {summary: The live queue of model full is refusing requests.}

  - name: callers wait, which tasks may
    interval: 1m
    input_series:
      - {series: 'jetinfer_queue_oldest_age_seconds{job="jetinfer", instance="a", model="slow", lane="live"}', values: 20+0x20}
      - {series: 'jetinfer_queue_oldest_age_seconds{job="jetinfer", instance="b", model="slow", lane="live"}', values: 19+0x20}
      - {series: 'jetinfer_queue_oldest_age_seconds{job="jetinfer", instance="a", model="bulk", lane="tasks"}', values: 900+0x20}
      - {series: 'jetinfer_ensemble_bottleneck{job="jetinfer", instance="a", model="chain", step="second"}', values: 1+0x20}
      - {series: 'jetinfer_ensemble_bottleneck{job="jetinfer", instance="a", model="narrow"}', values: 1+0x20}
      - {series: 'jetinfer_ensemble_bottleneck{job="jetinfer", instance="a", model="calm", step="first"}', values: 0+0x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: JetinferSlowQueue
        exp_alerts:
          - exp_labels: {severity: warning, job: jetinfer, model: slow}
            exp_annotations: {summary: Callers of model slow have been waiting for 20s.}
      - eval_time: 20m
        alertname: JetinferBottleneck
        exp_alerts:
          - exp_labels: {severity: info, job: jetinfer, model: chain, step: second}
            exp_annotations: {summary: Ensemble chain is held up by step second.}
          - exp_labels: {severity: info, job: jetinfer, model: narrow}
            exp_annotations: {summary: Ensemble narrow is held up by its own admit limit.}

  - name: one of two GPUs is full and hot
    interval: 1m
    input_series:
      - {series: 'jetinfer_gpu_memory_total_bytes{job="jetinfer", instance="a", gpu="GPU-1"}', values: 100+0x20}
      - {series: 'jetinfer_gpu_memory_used_bytes{job="jetinfer", instance="a", gpu="GPU-1"}', values: 99+0x20}
      - {series: 'jetinfer_gpu_temperature_celsius{job="jetinfer", instance="a", gpu="GPU-1"}', values: 90+0x20}
      - {series: 'jetinfer_gpu_memory_total_bytes{job="jetinfer", instance="a", gpu="GPU-2"}', values: 100+0x20}
      - {series: 'jetinfer_gpu_memory_used_bytes{job="jetinfer", instance="a", gpu="GPU-2"}', values: 90+0x20}
      - {series: 'jetinfer_gpu_temperature_celsius{job="jetinfer", instance="a", gpu="GPU-2"}', values: 70+0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: JetinferGPUMemoryFull
        exp_alerts:
          - exp_labels: {severity: warning, job: jetinfer, gpu: GPU-1}
            exp_annotations: {summary: GPU-1 has 99% of its memory in use.}
      - eval_time: 15m
        alertname: JetinferGPUHot
        exp_alerts:
          - exp_labels: {severity: warning, job: jetinfer, gpu: GPU-1}
            exp_annotations: {summary: GPU-1 is at 90 °C.}
