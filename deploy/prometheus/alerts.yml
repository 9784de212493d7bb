# Alerts for streamproc workers. Add this file to `rule_files`, and tune the thresholds to your traffic.
groups:
  - name: streamproc
    rules:
      - alert: StreamprocHalted
        expr: max by (topology) (streamproc_halted) == 1
        labels:
          severity: critical
        annotations:
          summary: "An error limit has halted {{ $labels.topology }}"
          description: "See why with `streamproc status`, and go on with `streamproc resume`."

      - alert: StreamprocNodeStalled
        expr: |
          sum by (topology, node) (streamproc_lag) > 0
          and sum by (topology, node) (increase(streamproc_items_total[5m])) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topology }}.{{ $labels.node }} has input and settles none of it"
          description: "`streamproc status` says what blocks it."

      - alert: StreamprocCannotCommit
        expr: max by (topology, node) (streamproc_commit_failing_seconds) > 120
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topology }}.{{ $labels.node }} has been unable to commit for two minutes"
          description: "The worker's log and its /readyz say why. It keeps trying, and loses nothing."

      - alert: StreamprocLagGrowing
        expr: |
          sum by (topology, node) (streamproc_lag) > 10000
          and sum by (topology, node) (deriv(streamproc_lag[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topology }}.{{ $labels.node }} is falling behind"
          description: "Add workers, or raise the node's concurrency."

      - alert: StreamprocBreakerOpen
        expr: min by (topology, breaker) (streamproc_breaker_state{state="closed"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Breaker {{ $labels.breaker }} has not closed for five minutes"
          description: "The service behind it is down, or an operator holds it open: `streamproc breaker list`."

      - alert: StreamprocDeadLetters
        expr: sum by (topology, node) (increase(streamproc_items_total{outcome="dead_lettered"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topology }}.{{ $labels.node }} has new dead letters"
          description: "See them with `streamproc dlq list`."

      - alert: StreamprocItemStuck
        expr: max by (topology, node) (streamproc_oldest_unsettled_seconds) > 900
        labels:
          severity: warning
        annotations:
          summary: "An item has been in {{ $labels.topology }}.{{ $labels.node }} for over 15 minutes"
          description: "It holds back its key and the checkpoint. `streamproc status` shows its last error."

      - alert: StreamprocReplayWindowFull
        expr: max by (topology, node) (streamproc_replay_window_fill_ratio) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A replay window of {{ $labels.topology }}.{{ $labels.node }} is nearly full"
          description: "Once it is full, the partition waits for its oldest items."

      - alert: StreamprocNodeRestarting
        expr: sum by (topology, node) (increase(streamproc_restarts_total[15m])) > 2
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topology }}.{{ $labels.node }} keeps restarting"
          description: "The worker stops when max_restarts is spent. The topology's log has the error."

      - alert: StreamprocSlowCommits
        expr: |
          sum by (topology, node) (rate(streamproc_commit_seconds_total[5m]))
          / sum by (topology, node) (rate(streamproc_commits_total[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Commits of {{ $labels.topology }}.{{ $labels.node }} take over a second"
          description: "The brokers, or the network to them, are slow."

      - alert: StreamprocDiskFilling
        expr: predict_linear(streamproc_disk_free_bytes[30m], 2 * 3600) < 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within two hours"
          description: "A full disk stops the worker."
