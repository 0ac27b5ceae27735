{{- range $model, $own := .Values.models }}
{{- $own = $own | default dict }}
{{- $values := mergeOverwrite (deepCopy $.Values.modelDefaults) (deepCopy $own) }}
{{- $w := dict "root" $ "name" (include "jetinfer.modelName" (list $ $model)) "component" "replica" "model" $model "values" $values }}
{{- if and $values.gpus (ne $values.service "model") }}
{{- fail (printf "model %s has gpus, but the %s service never uses one" $model $values.service) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "jetinfer.metadata" $w | nindent 2 }}
spec:
  {{- if not $.Values.keda.enabled }}
  replicas: {{ int $values.replicas }}
  {{- end }}
  # A first load may install gigabytes of packages.
  progressDeadlineSeconds: 1800
  strategy:
    {{- if $values.gpus }}
    # There may be no spare device for a further pod. Requests wait in the queue meanwhile.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "jetinfer.selector" $w | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "jetinfer.selector" $w | nindent 8 }}
    spec:
      {{- include "jetinfer.pod" $w | nindent 6 }}
      containers:
        - {{ include "jetinfer.container" $w | indent 10 | trim }}
          {{- if and $.Values.keda.enabled (not (include "jetinfer.kedaGateway" $)) (lt (int $values.scale.min) (int $values.scale.max)) }}
          # Without a gateway to ask, KEDA sees only the queue, and would take pods that are busy with direct requests for idle.
          args: [{{ $values.service }}, --health, ":8002", --direct, "off", "--", {{ quote $model }}]
          {{- else }}
          args: [{{ $values.service }}, --health, ":8002", "--", {{ quote $model }}]
          {{- end }}
          {{- include "jetinfer.env" $w | nindent 10 }}
          ports: [{name: health, containerPort: 8002}]
          {{- include "jetinfer.probes" (dict "port" "health" "scheme" "HTTP") | nindent 10 }}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/jetinfer}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- /* A volume has one source, so this one is not merged. */}}
        - {{ merge (dict "name" "cache") ($own.cache | default $.Values.modelDefaults.cache | default (dict "emptyDir" dict)) | toJson }}
        - {name: tmp, emptyDir: {}}
---
{{ include "jetinfer.budget" $w }}
{{- if $.Values.keda.enabled }}
---
{{ include "jetinfer.scaledObject" $w }}
{{- end }}
{{- end }}
{{- if and .Values.keda.enabled (include "jetinfer.kedaGateway" .) }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "jetinfer.metadata" (dict "root" . "name" (include "jetinfer.name" .) "component" "monitoring") | nindent 2 }}
spec:
  secretTargetRef:
    - {parameter: token, name: {{ include "jetinfer.secret" . | quote }}, key: metrics-key}
{{- end }}
