{{/* Where KEDA asks a gateway, or nothing if it cannot. A gateway's certificate is not made out to its Service's name. */}}
{{- define "jetinfer.kedaGateway" -}}
{{- if .Values.keda.gatewayURL -}}
{{- trimSuffix "/" .Values.keda.gatewayURL -}}
{{- else if and (not .Values.gateway.tlsSecret) (gt (int .Values.gateway.replicas) 0) -}}
http://{{ include "jetinfer.name" . }}-gateway.{{ .Release.Namespace }}.svc:8000
{{- end -}}
{{- end }}

{{/* A model's ScaledObject. Its streams and consumers exist from the push on, so it works with no pod. */}}
{{- define "jetinfer.scaledObject" -}}
{{- $keda := .root.Values.keda -}}
{{- $scale := .values.scale -}}
{{- if gt (int $scale.min) (int $scale.max) -}}
{{- fail (printf "model %s has scale.min %v above scale.max %v" .model $scale.min $scale.max) -}}
{{- end -}}
{{- $own := printf "%s-broker.%s.svc:8222" (include "jetinfer.name" .root) .root.Release.Namespace -}}
{{- $endpoint := $keda.monitoringEndpoint | default (ternary $own "" .root.Values.broker.enabled) |
      required "without broker.enabled, set keda.monitoringEndpoint to host:port of the broker's monitoring" -}}
{{- /* What is enqueued counts while no gateway is there to make tasks of it. */ -}}
{{- $queues := list (list "enqueue" "intake" $scale.tasksPerReplica) -}}
{{- range .values.versions -}}
{{- $consumer := printf "v%d" (int .) -}}
{{- $queues = concat $queues (list (list "live" $consumer $scale.livePerReplica) (list "tasks" $consumer $scale.tasksPerReplica)) -}}
{{- end -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "jetinfer.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ .name }}}
  minReplicaCount: {{ int $scale.min }}
  maxReplicaCount: {{ int $scale.max }}
  {{- if eq (int $scale.min) 0 }}
  pollingInterval: {{ int $keda.pollingInterval }}
  cooldownPeriod: {{ int $keda.cooldownPeriod }}
  {{- end }}
  triggers:
    {{- range $queues }}
    - type: nats-jetstream
      name: {{ index . 0 }}-{{ index . 1 }}
      metadata:
        natsServerMonitoringEndpoint: {{ quote $endpoint }}
        account: {{ quote $keda.account }}
        stream: jetinfer-{{ index . 0 }}-{{ replace "." "~" $.model }}
        consumer: {{ index . 1 }}
        lagThreshold: {{ index . 2 | int | quote }}
    {{- end }}
    {{- /* Keys and priorities have consumers that come and go, so the streams are counted whole. A server without the stream says 0. */}}
    {{- $whole := dict "tasks" $scale.tasksPerReplica }}
    {{- /* The live stream also has the copies for shadows. A gateway counts the real requests alone, so it is asked instead if it can be. */}}
    {{- if not (include "jetinfer.kedaGateway" .root) }}
    {{- $_ := set $whole "live" $scale.livePerReplica }}
    {{- end }}
    {{- range $lane, $each := $whole }}
    - type: metrics-api
      name: all-{{ $lane }}
      metadata:
        url: {{ printf "http://%s/jsz?acc=%s&streams=true" $endpoint (urlquery $keda.account) | quote }}
        valueLocation: {{ printf "[account_details.0.stream_detail.#(name==\"jetinfer-%s-%s\").state.messages,!0].0" $lane (replace "." "~" $.model) | quote }}
        targetValue: {{ int $each | quote }}
    {{- end }}
    {{- with include "jetinfer.kedaGateway" .root }}
    {{- /* This has all priorities and keys, and the direct lane, which is in no stream. */}}
    - type: metrics-api
      name: in-flight
      authenticationRef: {name: {{ include "jetinfer.name" $.root }}}
      metadata:
        url: {{ printf "%s/api/queues" . | quote }}
        valueLocation: {{ printf "queues.#(model==%q).in_flight" $.model | quote }}
        targetValue: {{ int $scale.livePerReplica | quote }}
        authMode: bearer
    {{- end }}
{{- end }}
