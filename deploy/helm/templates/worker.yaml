{{- define "isc.worker" -}}
command: [dask, worker]
args:
  - $(DASK_SCHEDULER_ADDRESS)
  - --host=$(POD_IP)
  - --nanny-port=8789
  - --nthreads=$(CPU_LIMIT)
  - --memory-limit=$(MEMORY_LIMIT)
  - --local-directory=/tmp
  - --dashboard-address=127.0.0.1:8790
  - --no-dashboard
# The nanny answers however busy the worker is, and restarts it when it dies.
ports: [{name: nanny, containerPort: 8789}]
readinessProbe: {tcpSocket: {port: nanny}, periodSeconds: 10}
livenessProbe: {tcpSocket: {port: nanny}, periodSeconds: 30, failureThreshold: 6}
{{- end -}}
{{- define "isc.workerEnv" -}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
- {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "isc.metadata" (list . "worker") | nindent 2 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels: {{- include "isc.labels" (list . "worker") | nindent 6 }}
  template:
    {{- include "isc.pod" (dict "root" . "component" "worker" "size" .Values.worker "container" (include "isc.worker" .) "env" (include "isc.workerEnv" .)) | nindent 4 }}
