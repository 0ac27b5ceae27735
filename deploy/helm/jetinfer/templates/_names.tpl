{{/* Leaves room for a component, and for the hash that a StatefulSet puts in its pods' labels. */}}
{{- define "jetinfer.name" -}}
{{- ternary .Release.Name (printf "%s-jetinfer" .Release.Name) (contains "jetinfer" .Release.Name) | replace "." "-" | trunc 40 | trimAll "-" -}}
{{- end }}

{{/* Takes (list $ model). A name that Kubernetes would refuse gets a hash, so that a.b, a_b and A-b stay apart. */}}
{{- define "jetinfer.modelName" -}}
{{- $wanted := printf "%s-model-%s" (include "jetinfer.name" (first .)) (last .) -}}
{{- /* KEDA puts keda-hpa- before the name, and allows 63 characters in all. */ -}}
{{- if regexMatch "^[a-z0-9-]{1,53}[a-z0-9]$" $wanted -}}
{{- $wanted -}}
{{- else -}}
{{- regexReplaceAll "[^a-z0-9]" (lower $wanted) "-" | trunc 45 | trimAll "-" }}-{{ sha256sum $wanted | trunc 8 -}}
{{- end -}}
{{- end }}

{{- define "jetinfer.secret" -}}
{{- .Values.existingSecret | default (include "jetinfer.name" .) -}}
{{- end }}

{{/* Prometheus's job label, which tells meshes apart. */}}
{{- define "jetinfer.job" -}}
{{- .Release.Namespace }}/{{ include "jetinfer.name" . -}}
{{- end }}

{{- define "jetinfer.releaseLabels" -}}
app.kubernetes.io/name: jetinfer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* This and the rest take a workload: a dict with root, name, component, and perhaps model and values. */}}
{{- define "jetinfer.selector" -}}
{{ include "jetinfer.releaseLabels" .root }}
app.kubernetes.io/component: {{ .component }}
{{- if .model }}
jetinfer/deployment: {{ .name }}
{{- end }}
{{- end }}

{{- define "jetinfer.metadata" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "jetinfer.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
