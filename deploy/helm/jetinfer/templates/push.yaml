{{- if .Values.push.dir }}
{{- /* Not a hook: with --wait, Helm would wait for replicas, which wait for the push. A Job cannot change, so its name does. */}}
{{- $hash := list .Release.Revision .Chart.Version .Values | toJson | sha256sum | trunc 8 }}
{{- $w := dict "root" . "name" (printf "%s-push-%s" (include "jetinfer.name" .) $hash) "component" "push" "values" .Values.push }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "jetinfer.metadata" $w | nindent 2 }}
spec:
  template:
    metadata:
      labels:
        {{- include "jetinfer.selector" $w | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "jetinfer.pod" $w | nindent 6 }}
      containers:
        - {{ include "jetinfer.container" $w | indent 10 | trim }}
          args: [push, {{ quote .Values.push.dir }}]
          {{- include "jetinfer.env" $w | nindent 10 }}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/jetinfer}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
{{- end }}
