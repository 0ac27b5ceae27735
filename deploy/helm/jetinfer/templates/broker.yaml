{{- if .Values.broker.enabled }}
{{- $values := .Values.broker }}
{{- $name := printf "%s-broker" (include "jetinfer.name" .) }}
{{- $w := dict "root" . "name" $name "component" "broker" "values" $values }}
{{- $secret := include "jetinfer.secret" . }}
{{- $config := include "jetinfer.natsConfig" $values }}
{{- $routes := list }}
{{- range until (int $values.replicas) }}
{{- $routes = printf "nats://route:$(ROUTE_PASSWORD)@%s-%d.%s-peers:6222" $name . $name | append $routes }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "jetinfer.metadata" $w | nindent 2 }}
data:
  nats.conf: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "jetinfer.metadata" $w | nindent 2 }}
spec:
  replicas: {{ int $values.replicas }}
  serviceName: {{ $name }}-peers
  # No server is ready before a majority runs.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "jetinfer.selector" $w | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "jetinfer.selector" $w | nindent 8 }}
      annotations:
        jetinfer/config: {{ sha256sum $config | quote }}
    spec:
      {{- include "jetinfer.pod" $w | nindent 6 }}
      {{- include "jetinfer.spread" $w | nindent 6 }}
      containers:
        - {{ include "jetinfer.container" $w | indent 10 | trim }}
          args: [broker, --config, /etc/jetinfer/nats.conf, --data, /var/lib/jetinfer]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: nats-password}}
            - name: ROUTE_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: route-password}}
            # NATS parses its variables, and would take what starts with a digit for a number.
            - {name: NATS_NAME, value: '"$(POD)"'}
            - {name: NATS_PASSWORD, value: '"$(PASSWORD)"'}
            - {name: NATS_ROUTE_PASSWORD, value: '"$(ROUTE_PASSWORD)"'}
            - {name: NATS_ROUTES, value: {{ toJson $routes | quote }}}
            - {name: JETINFER_LOG_LEVEL, value: {{ .Values.logLevel }}}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitoring, containerPort: 8222}
          # This waits until every stream has caught up, so that a rolling update never stops the next server too soon.
          startupProbe:
            httpGet: {path: /healthz, port: monitoring}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitoring}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitoring}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /etc/jetinfer, readOnly: true}
            - {name: data, mountPath: /var/lib/jetinfer}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $values.storage.size }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "jetinfer.metadata" $w | nindent 2 }}
spec:
  selector:
    {{- include "jetinfer.selector" $w | nindent 4 }}
  ports:
    - {name: nats, port: 4222, appProtocol: tcp}
    - {name: monitoring, port: 8222, appProtocol: http}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "jetinfer.metadata" (merge (dict "name" (printf "%s-peers" $name)) $w) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "jetinfer.selector" $w | nindent 4 }}
  ports:
    - {name: cluster, port: 6222, appProtocol: tcp}
---
{{ include "jetinfer.budget" $w }}
{{- if $values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "jetinfer.metadata" $w | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "jetinfer.selector" $w | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 4222}]
      from:
        - podSelector:
            matchLabels:
              {{- include "jetinfer.releaseLabels" . | nindent 14 }}
        {{- range $values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
    - ports: [{port: 6222}]
      from:
        - podSelector:
            matchLabels:
              {{- include "jetinfer.selector" $w | nindent 14 }}
    {{- if .Values.keda.enabled }}
    - ports: [{port: 8222}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.keda.namespace }}}
    {{- end }}
{{- end }}
{{- end }}
