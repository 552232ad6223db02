{{- with .Values.job.args }}
{{- $spec := include "isc.job" (list $ .) }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so another spec gets another name.
  name: {{ include "isc.name" $ }}-job-{{ sha256sum $spec | trunc 8 }}
  labels: {{- include "isc.labels" (list $ "job") | nindent 4 }}
spec: {{- $spec | nindent 2 }}
{{- end }}
{{- with .Values.cronJob.args }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "isc.metadata" (list $ "recurring") | nindent 2 }}
spec:
  schedule: {{ quote $.Values.cronJob.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec: {{- include "isc.job" (list $ .) | nindent 6 }}
{{- end }}
