{{- $name := include "streamproc.name" . -}}
{{- $worker := list . "worker" -}}
# Even without state: a pod's lasting name keeps its place in the consumer groups across a restart.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ quote $name }}
  labels: {{- include "streamproc.labels" $worker | nindent 4 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ quote $name }}
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "streamproc.selector" $worker | nindent 6 }}
  template:
    metadata: {{- include "streamproc.podMetadata" $worker | nindent 6 }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.grace 10 }}
      containers:
        - name: worker
          args:
            - run
            {{- include "streamproc.topologyArgs" . | nindent 12 }}
            {{- range .Values.nodes }}
            - --node={{ . }}
            {{- end }}
            - --instance-id=$(POD_NAME)
            - --grace={{ .Values.grace }}
            - --http={{ .Values.listenAddress }}:{{ .Values.port }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
            {{- if .Values.httpSource.enabled }}
            - name: source
              containerPort: {{ .Values.httpSource.port }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "streamproc.container" . | nindent 10 }}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
      {{- include "streamproc.pod" . | nindent 6 }}
  {{- if not .Values.persistence.enabled }}
        - name: data
          emptyDir: {}
  {{- else }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.persistence.size }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ quote $name }}
  labels: {{- include "streamproc.labels" $worker | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "streamproc.selector" $worker | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.port }}
      targetPort: metrics
