# Alert rules for the metrics of nestjs-warren/otel. See prometheus.md.
groups:
  - name: warren-connections
    rules:
      - alert: WarrenConnectionDown
        expr: sum without (warren_state) (warren_connection_state{warren_state=~"connecting|down"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} has no {{ $labels.warren_role }} connection to RabbitMQ'

      - alert: WarrenConnectionBlocked
        expr: sum without (warren_state) (warren_connection_state{warren_state="blocked"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'RabbitMQ is low on memory or disk space, and blocks {{ $labels.instance }}'

      - alert: WarrenPublishBufferFilling
        expr: warren_publish_buffer_usage_ratio > 0.8
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'The publish buffer of {{ $labels.instance }} is {{ $value | humanizePercentage }} full'

      # A counter's series appears with its first count, which increase() cannot see. "unless ... offset" finds it.
      - alert: WarrenPublishesFailing
        expr: |
          increase(messaging_client_sent_messages_total{error_type=~"NOT_SENT|UNCONFIRMED"}[15m]) > 0
          or (
            messaging_client_sent_messages_total{error_type=~"NOT_SENT|UNCONFIRMED"}
            unless messaging_client_sent_messages_total offset 15m
          )
        labels: { severity: critical }
        annotations:
          summary: 'Publishes to {{ $labels.messaging_destination_name }} failed with {{ $labels.error_type }}'

      - alert: WarrenWarning
        expr: |
          increase(warren_warnings_total[15m]) > 0
          or (warren_warnings_total unless warren_warnings_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} reported {{ $labels.warren_event }}. Its log has the reason'

      - alert: WarrenDelayProblem
        expr: warren_delay_problems > 0
        for: 5m
        labels:
          severity: '{{ if eq $labels.warren_state "down" }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: 'Delayed delivery is {{ $labels.warren_state }}. Run warren doctor'

  - name: warren-consumers
    rules:
      - alert: WarrenConsumerDown
        expr: sum without (warren_state) (warren_consumer_state{warren_state=~"starting|recovering"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} cannot subscribe to {{ $labels.warren_queue }}'

      - alert: WarrenConsumerStalled
        expr: sum without (warren_state) (warren_consumer_state{warren_state="stalled"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} holds messages of {{ $labels.warren_queue }}, but cannot start any'

      - alert: WarrenBreakerOpen
        expr: sum without (warren_state) (warren_breaker_state{warren_state=~"open|probing"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The circuit breaker of {{ $labels.warren_queue }} is open'

      - alert: WarrenManyRetries
        expr: sum by (job, warren_queue) (rate(warren_retried_messages_total[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.warren_queue }} retries {{ $value | humanize }} messages a second'

      - alert: WarrenMessagesParked
        expr: |
          increase(warren_parked_messages_total[15m]) > 0
          or (warren_parked_messages_total unless warren_parked_messages_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: 'Messages of {{ $labels.warren_queue }} were parked: {{ $labels.warren_reason }}'

      - alert: WarrenMessagesDropped
        expr: |
          increase(warren_dropped_messages_total[15m]) > 0
          or (warren_dropped_messages_total unless warren_dropped_messages_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: 'Messages of {{ $labels.warren_queue }} were dropped or rejected: {{ $labels.warren_reason }}'

  - name: warren-outbox
    rules:
      - alert: WarrenOutboxDown
        expr: sum without (warren_state) (warren_outbox_state{warren_state="down"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'The outbox of {{ $labels.instance }} cannot use its database'

      # Every instance counts the same table, so these two take the maximum and not the sum.
      - alert: WarrenOutboxLate
        expr: max by (job) (warren_outbox_oldest_age_seconds) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'A message has waited in the outbox of {{ $labels.job }} for {{ $value | humanizeDuration }}'

      - alert: WarrenOutboxRefused
        expr: max by (job) (warren_outbox_refused) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'Refused messages in the outbox of {{ $labels.job }}: {{ $value }}'
