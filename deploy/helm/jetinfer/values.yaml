# No image is published. Build deploy/docker/Dockerfile, and push it to a registry of yours.
image:
  repository: jetinfer
  tag: cpu
  # For the models that have `gpus`.
  gpuTag: cuda
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret of your own, with the keys that docs/operate/deploy.md lists. Otherwise the chart makes a random one and keeps
# it. Tools that only render the chart, such as Argo CD, cannot keep it, and need this.
existingSecret: ""

# Seconds for which accepted work may go on after SIGTERM. The pods' grace period follows from it.
drainSeconds: 30
logLevel: info
# More variables for every container but the broker's, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []

# One Deployment for each entry, by the model's name. An entry overrides modelDefaults key by key.
models: {}

modelDefaults:
  # model, preprocess or ensemble. `jetinfer push` prints it.
  service: model
  # The versions that have been pushed. KEDA watches the queues of each.
  versions: [1]
  # Devices for each pod. Above 0, the pod gets the CUDA image and the settings under `gpu`.
  gpus: 0
  # Without KEDA.
  replicas: 1
  # With KEDA. It aims at one pod for each `livePerReplica` waiting or running requests, or `tasksPerReplica` tasks.
  scale: {min: 1, max: 4, livePerReplica: 10, tasksPerReplica: 10}
  # An image of this model's own, built on the chart's, for example with its packages.
  image: ""
  # The source of the volume for the model's files and Python environment, by default an emptyDir.
  cache: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  env: []
  nodeSelector: {}
  tolerations: []

gpu:
  resource: nvidia.com/gpu
  # The resource alone leads a pod to a node with a GPU. Labels pick a kind, as in {cloud.google.com/gke-accelerator: nvidia-l4}.
  nodeSelector: {}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  runtimeClassName: ""
  # Keeps all other pods off the nodes that nodeSelector picks, or without one, off those that NVIDIA's operator has
  # labelled, tainted or not. Turn it off if every node has a GPU.
  dedicatedNodes: true

gateway:
  replicas: 2
  service: {type: ClusterIP, annotations: {}}
  # A Secret of type kubernetes.io/tls, for HTTP and gRPC.
  tlsSecret: ""
  # The names under which browsers reach the dashboard.
  allowHosts: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  env: []
  nodeSelector: {}
  tolerations: []

# A Job that pushes a folder of models at each install and upgrade. Leave `dir` empty to push them yourself.
push:
  dir: ""
  # An image that has the folder, built on the chart's.
  image: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}

broker:
  # Turn it off to use a NATS of your own, whose URL is then `nats-url` in existingSecret.
  enabled: true
  replicas: 3
  # JetStream's limits. Keep them below the pod's memory and the volume's size.
  maxMemory: 4GB
  maxDisk: 18GB
  storage: {size: 20Gi, className: ""}
  # Lets only this release's pods reach the broker, and only KEDA's namespace its monitoring port, which has no password.
  networkPolicy:
    enabled: true
    # Further peers that may connect as NATS clients, as in a NetworkPolicy's `from`.
    clients: []
  resources:
    requests: {cpu: 250m, memory: 1Gi}
  nodeSelector: {}
  tolerations: []

# Copies of each stream. 0 means 3, or 1 for a broker of fewer servers. On a broker of your own, a mesh that exists keeps its number.
streamReplicas: 0

keda:
  enabled: false
  namespace: keda
  pollingInterval: 5
  # Seconds without work before the last pod goes, for scale.min 0.
  cooldownPeriod: 300
  # For a NATS of your own: host:port of its monitoring, and the account that jetinfer uses.
  monitoringEndpoint: ""
  account: $G
  # With gateway.tlsSecret: a URL of the gateway whose certificate KEDA trusts. Without one, scaled pods do without the direct lane.
  gatewayURL: ""

monitoring:
  # The first two need the Prometheus Operator. `labels` are those that your Prometheus or Grafana selects by.
  serviceMonitor: {enabled: false, labels: {}, interval: 15s, tlsConfig: {}}
  prometheusRule: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
