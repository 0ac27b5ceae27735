{{- if not .Values.existingSecret }}
{{- $name := include "jetinfer.name" . }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" dict }}
{{- $secrets := dict }}
{{- range list "nats-password" "route-password" "client-key" "operator-key" "metrics-key" }}
{{- $_ := set $secrets . (get $kept . | b64dec | default (randAlphaNum 40)) }}
{{- end }}
{{- $keys := list
      (dict "name" "client" "role" "client" "key" (get $secrets "client-key"))
      (dict "name" "operator" "role" "operator" "key" (get $secrets "operator-key"))
      (dict "name" "prometheus" "role" "operator" "key" (get $secrets "metrics-key")) }}
{{- $_ := set $secrets "keys.yaml" (toYaml $keys) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "jetinfer.metadata" (dict "root" . "name" $name "component" "secret") | nindent 2 }}
data:
  {{- range $key, $value := $secrets }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
