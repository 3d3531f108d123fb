# Example Prometheus rules for outbox_metrics(). monitoring.md says what to do about each.
groups:
  - name: outbox
    rules:
      - alert: OutboxNotSending
        expr: outbox_subscriber_state{state=~"no_relay|restored|disabled"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.subscriber }} gets nothing: its state is {{ $labels.state }}"

      - alert: OutboxReceiverDown
        expr: outbox_subscriber_state{state="backing_off"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.subscriber }} is down, overloaded or has only ever failed"

      - alert: OutboxWaiting
        expr: outbox_subscriber_state{state="waiting"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.subscriber }} is kept waiting: see waiting_for in outbox.status"

      - alert: OutboxBacklogOld
        expr: >
          outbox_oldest_age_seconds > 900
          unless ignoring (state) outbox_subscriber_state{state="paused"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.subscriber }} has a pending event from over 15 minutes ago"

      - alert: OutboxPausedForLong
        expr: outbox_subscriber_state{state="paused"} == 1
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.subscriber }} has been paused for a day, and its backlog stays on disk"

      - alert: OutboxDeadLetters
        expr: outbox_dead_events > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.subscriber }} has dead letters"

      - alert: OutboxMetricsMissing
        expr: absent(outbox_subscriber_state)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "outbox_metrics() is not being scraped, or there are no subscribers"
