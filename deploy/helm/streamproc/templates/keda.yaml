{{- if .Values.keda.enabled }}
{{- $metadata := dict "bootstrapServers" .Values.kafka.brokers "lagThreshold" .Values.keda.lagThreshold }}
{{- $_ := set $metadata "offsetResetPolicy" "earliest" }}
{{- /* More pods do not help a node that is paused, halted or behind an open breaker. */}}
{{- $_ := set $metadata "excludePersistentLag" true }}
{{- range $name, $value := .Values.keda.metadata }}
{{- $_ := set $metadata $name $value }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "streamproc.name" . | quote }}
  labels: {{- include "streamproc.labels" (list . "worker") | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "streamproc.name" . | quote }}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  triggers:
    {{- range .Values.keda.consumerGroups }}
    - type: kafka
      metadata:
        consumerGroup: {{ quote . }}
        {{- range $name, $value := $metadata }}
        {{ quote $name }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
        {{- end }}
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef:
        name: {{ quote . }}
        kind: {{ $.Values.keda.authenticationKind | default "TriggerAuthentication" }}
      {{- end }}
    {{- end }}
{{- end }}
