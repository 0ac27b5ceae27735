{{- $values := .Values.gateway }}
{{- $w := dict "root" . "name" (printf "%s-gateway" (include "jetinfer.name" .)) "component" "gateway" "values" $values }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "jetinfer.metadata" $w | nindent 2 }}
spec:
  replicas: {{ int $values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "jetinfer.selector" $w | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "jetinfer.selector" $w | nindent 8 }}
    spec:
      {{- include "jetinfer.pod" $w | nindent 6 }}
      {{- include "jetinfer.spread" $w | nindent 6 }}
      containers:
        - {{ include "jetinfer.container" $w | indent 10 | trim }}
          args:
            - gateway
            - --http=:8000
            - --grpc=:8001
            - --keys=/etc/jetinfer/keys/keys.yaml
            {{- range $values.allowHosts }}
            - {{ printf "--allow-host=%s" . | quote }}
            {{- end }}
            {{- if $values.tlsSecret }}
            - --tls-cert=/etc/jetinfer/tls/tls.crt
            - --tls-key=/etc/jetinfer/tls/tls.key
            {{- end }}
          {{- include "jetinfer.env" $w | nindent 10 }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          {{- include "jetinfer.probes" (dict "port" "http" "scheme" (ternary "HTTP" "HTTPS" (empty $values.tlsSecret))) | nindent 10 }}
          lifecycle:
            # SIGTERM closes the listeners, so the Service must have stopped sending connections by then.
            preStop: {exec: {command: [sleep, "5"]}}
          volumeMounts:
            - {name: keys, mountPath: /etc/jetinfer/keys, readOnly: true}
            {{- if $values.tlsSecret }}
            - {name: tls, mountPath: /etc/jetinfer/tls, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: keys
          secret: {secretName: {{ include "jetinfer.secret" . | quote }}, items: [{key: keys.yaml, path: keys.yaml}]}
        {{- with $values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "jetinfer.metadata" $w | nindent 2 }}
  {{- with $values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $values.service.type }}
  selector:
    {{- include "jetinfer.selector" $w | nindent 4 }}
  ports:
    {{- if $values.tlsSecret }}
    - {name: http, port: 8000, targetPort: http, appProtocol: https}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: https}
    {{- else }}
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    {{- end }}
---
{{ include "jetinfer.budget" $w }}
