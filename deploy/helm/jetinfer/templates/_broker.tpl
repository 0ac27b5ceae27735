{{- define "jetinfer.natsConfig" -}}
server_name: $NATS_NAME
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
authorization {user: jetinfer, password: $NATS_PASSWORD}
jetstream {max_memory_store: {{ .maxMemory }}, max_file_store: {{ .maxDisk }}}
{{- if gt (int .replicas) 1 }}
# KEDA finds a consumer's leader by the addresses that the servers advertise, so no_advertise must stay off.
cluster {
  name: jetinfer
  listen: "0.0.0.0:6222"
  authorization {user: route, password: $NATS_ROUTE_PASSWORD}
  routes: $NATS_ROUTES
}
{{- end }}
{{- end }}
