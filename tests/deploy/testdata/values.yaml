# Turns on all that the chart has, on top of deploy/helm/digits.yaml.
models:
  Zero.shot_v2: {versions: [1, 2], gpus: 1, scale: {min: 0, tasksPerReplica: 1000000}, nodeSelector: {pool: large}}
  zero-shot-v2: {cache: {persistentVolumeClaim: {claimName: models}}, env: [{name: TOKEN, value: "1"}]}
  a-name-that-is-far-too-long-for-kubernetes-and-for-the-autoscaler-that-keda-makes: {image: "models:1"}
  "1": {}
gpu: {runtimeClassName: nvidia}
image: {pullSecrets: [{name: registry}]}
gateway: {allowHosts: [models.example.com], service: {annotations: {team: ml}}}
broker:
  storage: {className: fast}
  networkPolicy: {clients: [{namespaceSelector: {matchLabels: {team: ml}}}]}
keda: {enabled: true}
monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
