{{- define "isc.scheduler" -}}
command: [dask, scheduler]
args:
  - --protocol={{ include "isc.protocol" . }}
  - --host=$(POD_IP)
  - --port=8786
  # The dashboard has no login, so it is only for kubectl port-forward.
  - --dashboard-address=127.0.0.1:8787
ports: [{name: dask, containerPort: 8786}]
readinessProbe: {tcpSocket: {port: dask}, periodSeconds: 10}
livenessProbe: {tcpSocket: {port: dask}, periodSeconds: 30, failureThreshold: 6}
{{- end -}}
{{- $env := "- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "isc.metadata" (list . "scheduler") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "isc.labels" (list . "scheduler") | nindent 6 }}
  template:
    {{- include "isc.pod" (dict "root" . "component" "scheduler" "size" .Values.scheduler "container" (include "isc.scheduler" .) "env" $env) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "isc.metadata" (list . "scheduler") | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "isc.labels" (list . "scheduler") | nindent 4 }}
  ports: [{name: dask, port: 8786, targetPort: dask}]
