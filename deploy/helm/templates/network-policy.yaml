{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "isc.metadata" (list . "policy") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "isc.release" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "isc.release" . | nindent 14 }}
        {{- range .Values.networkPolicy.alsoFrom }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
