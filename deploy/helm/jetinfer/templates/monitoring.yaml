{{- $w := dict "root" . "name" (include "jetinfer.name" .) "component" "monitoring" }}
{{- $job := include "jetinfer.job" . }}
{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "jetinfer.metadata" (set $w "labels" $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "jetinfer.selector" (dict "root" . "component" "gateway") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitor.interval }}
      authorization:
        credentials: {name: {{ include "jetinfer.secret" . | quote }}, key: metrics-key}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ quote $job }}}
      {{- if .Values.gateway.tlsSecret }}
      {{- if not $monitor.tlsConfig }}
      {{- fail "with gateway.tlsSecret, set monitoring.serviceMonitor.tlsConfig, whose serverName is a name in the certificate" }}
      {{- end }}
      scheme: https
      tlsConfig: {{ toJson $monitor.tlsConfig }}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.prometheusRule.enabled }}
{{- $alerts := .Files.Get "files/alerts.yaml" | replace "job=\"jetinfer\"" (printf "job=%q" $job) | fromYaml }}
{{- range (first $alerts.groups).rules }}
{{- $_ := set .labels "namespace" $.Release.Namespace }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "jetinfer.metadata" (set $w "labels" .Values.monitoring.prometheusRule.labels) | nindent 2 }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "jetinfer.metadata" (set $w "labels" .Values.monitoring.dashboard.labels) | nindent 2 }}
data:
  jetinfer.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
