{{- define "isc.jupyter" -}}
command: [jupyter, lab]
# On loopback it is only for kubectl port-forward, and only a probe inside the pod can see it.
args: [--ip=127.0.0.1, --port=8888, --no-browser]
readinessProbe:
  exec:
    command: [python, -c, "import socket; socket.create_connection(('127.0.0.1', 8888))"]
  timeoutSeconds: 5
{{- end -}}
{{- if .Values.jupyter.enabled }}
{{- $secret := .Values.jupyter.tokenSecret | default (printf "%s-jupyter" (include "isc.name" .)) }}
{{- $env := printf "- {name: JUPYTER_TOKEN, valueFrom: {secretKeyRef: {name: %q, key: token}}}" $secret }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "isc.metadata" (list . "jupyter") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "isc.labels" (list . "jupyter") | nindent 6 }}
  template:
    {{- include "isc.pod" (dict "root" . "component" "jupyter" "size" .Values.jupyter "container" (include "isc.jupyter" .) "env" $env) | nindent 4 }}
{{- if not .Values.jupyter.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "isc.metadata" (list . "jupyter") | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) (lookup "v1" "Secret" .Release.Namespace $secret) | quote }}
{{- end }}
{{- end }}
