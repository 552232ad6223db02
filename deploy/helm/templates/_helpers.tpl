{{/* Short enough for a CronJob's name, with the longest ending. */}}
{{- define "isc.name" -}}
{{ printf "%s-isc" (.Release.Name | trunc 36 | trimSuffix "-") }}
{{- end }}

{{- define "isc.release" -}}
app.kubernetes.io/name: dask-isc
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* These take a list of the root context and the component. */}}
{{- define "isc.labels" -}}
{{ include "isc.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "isc.metadata" -}}
name: {{ include "isc.name" (first .) }}-{{ last . }}
labels: {{- include "isc.labels" . | nindent 2 }}
{{- end }}

{{- define "isc.protocol" -}}
{{ if .Values.tls.secret }}tls{{ else }}tcp{{ end }}
{{- end }}

{{/* A pod template. It takes a dict of root, component, size, container (as YAML), and perhaps env and restartPolicy. */}}
{{- define "isc.pod" -}}
{{- $values := .root.Values -}}
metadata:
  labels: {{- include "isc.labels" (list .root .component) | nindent 4 }}
spec:
  restartPolicy: {{ .restartPolicy | default "Always" }}
  automountServiceAccountToken: false
  # Variables for a service named dask-... would be read as Dask's configuration.
  enableServiceLinks: false
  imagePullSecrets: {{ toJson $values.image.pullSecrets }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  securityContext:
    runAsNonRoot: true
    runAsUser: {{ int64 $values.user }}
    runAsGroup: {{ int64 $values.user }}
    fsGroup: {{ int64 $values.user }}
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - {name: scratch, emptyDir: {}}
    {{- with $values.storage.claim }}
    - {name: data, persistentVolumeClaim: {claimName: {{ quote . }}}}
    {{- end }}
    {{- with $values.tls.secret }}
    - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
    {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- .container | nindent 6 }}
      workingDir: {{ if $values.storage.claim }}{{ quote $values.storage.mountPath }}{{ else }}/tmp{{ end }}
      resources:
        requests: {cpu: {{ quote .size.cpu }}, memory: {{ quote .size.memory }}}
        limits: {cpu: {{ quote .size.cpu }}, memory: {{ quote .size.memory }}}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
        {{- if $values.storage.claim }}
        - {name: data, mountPath: {{ quote $values.storage.mountPath }}}
        {{- end }}
        {{- if $values.tls.secret }}
        - {name: tls, mountPath: /etc/dask-tls, readOnly: true}
        {{- end }}
      {{- with $values.storage.s3Secret }}
      envFrom: [{secretRef: {name: {{ quote . }}}}]
      {{- end }}
      env:
        - {name: HOME, value: /tmp}
        - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
        - {name: DASK_SCHEDULER_ADDRESS, value: "{{ include "isc.protocol" .root }}://{{ include "isc.name" .root }}-scheduler:8786"}
        # A job may start well before the scheduler has its image.
        - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: {{ if eq .component "job" }}300s{{ else }}30s{{ end }}}
        {{- with $values.storage.s3Endpoint }}
        - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
        {{- end }}
        {{- if $values.tls.secret }}
        - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
        - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /etc/dask-tls/ca.crt}
        {{- range list "SCHEDULER" "WORKER" "CLIENT" }}
        - {name: DASK_DISTRIBUTED__COMM__TLS__{{ . }}__CERT, value: /etc/dask-tls/tls.crt}
        - {name: DASK_DISTRIBUTED__COMM__TLS__{{ . }}__KEY, value: /etc/dask-tls/tls.key}
        {{- end }}
        {{- end }}
        {{- with .env }}
        {{- . | nindent 8 }}
        {{- end }}
        {{- range $values.env }}
        - {{ toJson . }}
        {{- end }}
{{- end }}

{{/* A Job's spec, for a list of the root context and the arguments. */}}
{{- define "isc.job" -}}
{{- $root := first . -}}
{{- $container := toYaml (dict "command" (list "dask-isc") "args" (last .)) -}}
backoffLimit: {{ $root.Values.job.retries }}
template:
  {{- include "isc.pod" (dict "root" $root "component" "job" "size" $root.Values.job "container" $container "restartPolicy" "Never") | nindent 2 }}
{{- end }}
