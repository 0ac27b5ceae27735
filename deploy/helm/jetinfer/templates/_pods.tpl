{{/* These take a workload, as in _names.tpl. This is a pod's spec without its containers and volumes. */}}
{{- define "jetinfer.pod" -}}
{{- $gpu := .root.Values.gpu -}}
{{- $selector := .values.nodeSelector | default dict | deepCopy -}}
{{- $tolerations := .values.tolerations | default list -}}
automountServiceAccountToken: false
# Variables of Services would be taken for jetinfer's flags.
enableServiceLinks: false
# A replica may drain twice: the callers that it admitted, and then its model. Unloading comes on top.
terminationGracePeriodSeconds: {{ add (mul 2 .root.Values.drainSeconds) 15 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- if .values.gpus }}
{{- $selector = merge $selector $gpu.nodeSelector }}
{{- $tolerations = concat $gpu.tolerations $tolerations }}
{{- with $gpu.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- else if $gpu.dedicatedNodes }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        {{- /* This is no default in values.yaml, since Helm would add it to the user's own labels. */}}
        {{- range $key, $value := $gpu.nodeSelector | default (dict "nvidia.com/gpu.present" "true") }}
        - matchExpressions: [{key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}]}]
        {{- end }}
{{- end }}
{{- with $selector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "jetinfer.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "jetinfer.selector" . | nindent 8 }}
{{- end }}

{{- define "jetinfer.container" -}}
{{- $image := .root.Values.image -}}
{{- $resources := .values.resources | default dict | deepCopy -}}
{{- $tag := $image.tag -}}
{{- if .values.gpus -}}
{{- $tag = $image.gpuTag -}}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict .root.Values.gpu.resource .values.gpus)) -}}
{{- end -}}
name: {{ .component }}
image: {{ .values.image | default (printf "%s:%s" $image.repository $tag) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson $resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The variables of a container that talks to the mesh. Python models get none that start with JETINFER_ or NATS_. */}}
{{- define "jetinfer.env" -}}
{{- $all := .root.Values -}}
{{- $secret := include "jetinfer.secret" .root -}}
env:
  {{- if $all.broker.enabled }}
  - name: NATS_PASSWORD
    valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: nats-password}}
  - name: JETINFER_NATS
    value: nats://jetinfer:$(NATS_PASSWORD)@{{ include "jetinfer.name" .root }}-broker:4222
  {{- else }}
  {{- $_ := required "without broker.enabled, set existingSecret to a Secret that has nats-url" $all.existingSecret }}
  - name: JETINFER_NATS
    valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: nats-url}}
  {{- end }}
  {{- if and $all.broker.enabled (gt (int $all.streamReplicas) (int $all.broker.replicas)) }}
  {{- fail (printf "streamReplicas is %v, but broker.replicas is only %v" $all.streamReplicas $all.broker.replicas) }}
  {{- end }}
  {{- if or $all.streamReplicas $all.broker.enabled }}
  - {name: JETINFER_REPLICAS, value: "{{ $all.streamReplicas | default (ternary 3 1 (ge (int $all.broker.replicas) 3)) }}"}
  {{- end }}
  - {name: JETINFER_DRAIN_TIMEOUT, value: {{ int $all.drainSeconds }}s}
  - {name: JETINFER_LOG_LEVEL, value: {{ $all.logLevel }}}
  {{- range concat $all.env (.values.env | default list) }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Takes the port's name and scheme. A process is live before it has the broker or a model, so it needs no startup probe. */}}
{{- define "jetinfer.probes" -}}
readinessProbe:
  httpGet: {path: /v2/health/ready, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /v2/health/live, port: {{ .port }}, scheme: {{ .scheme }}}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{- define "jetinfer.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "jetinfer.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if ne .component "broker" }}
  # A pod that serves nothing must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "jetinfer.selector" . | nindent 6 }}
{{- end }}
