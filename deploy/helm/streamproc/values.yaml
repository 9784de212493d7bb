image:
  # Built from the project's Dockerfile, with your code added.
  repository: streamproc
  tag: ""  # By default the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# FILE[:NAME] in the image. The working folder is /data, the only lasting one that can be written.
file: /app/topologies/orders.py
params: {}
# The nodes that this release runs. None of them means all.
nodes: []
replicas: 2
# Seconds for a clean stop. A worker that hangs prints its stacks 5 s later, and Kubernetes kills it after 10.
grace: 25
extraArgs: []
logFormat: json

kafka:
  brokers: kafka:9092
  # librdkafka's settings.
  config:
    # A pod that is back within this time causes no rebalance. A dead pod's partitions wait as long.
    session.timeout.ms: 45000
  # Settings whose values are in Secrets, as in `sasl.password: {name: kafka-login, key: password}`.
  secrets: {}
  # A Secret that is mounted at /etc/streamproc/tls, for ssl.ca.location and the like.
  tlsSecret: ""

redis:
  url: ""
  # {name, key} of a URL that holds a password.
  urlSecret: {}

# A volume for each pod, so that a node with state need not restore it after a restart.
persistence:
  enabled: false
  size: 10Gi
  storageClass: ""

# Health and metrics.
port: 8080
# Where workers and the console listen. Empty is every interface, by IPv4 and IPv6;
# behind a mesh's sidecar, 127.0.0.1 may do.
listenAddress: ""

# A Service for the topology's Http(path, host="::", port=...) source.
httpSource:
  enabled: false
  port: 8090

console:
  enabled: false
  port: 8642
  # {name, key} of the token that visitors sign in with.
  tokenSecret: {}
  # DNS names that it is reached by, beside its Service's.
  hosts: []
  readOnly: false
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

# Run `streamproc plan` before an upgrade or a rollback, and touch no pod if it refuses.
planHook:
  enabled: false

disruptionBudget:
  enabled: true
  maxUnavailable: 1

keda:
  enabled: false
  # Each is "<topology>.<node>".
  consumerGroups: []
  lagThreshold: 1000
  minReplicas: 1
  maxReplicas: 8
  # A TriggerAuthentication of yours, for SASL and TLS.
  authenticationRef: ""
  # TriggerAuthentication or ClusterTriggerAuthentication.
  authenticationKind: TriggerAuthentication
  # More metadata for each trigger, such as awsRegion, version or unsafeSsl. It overrides the chart's own.
  metadata: {}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 1Gi}

env: []
envFrom: []
volumes: []
volumeMounts: []
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
