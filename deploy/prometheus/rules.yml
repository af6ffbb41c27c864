# For workers that are scraped as the job `stream-ad`. To test a change: promtool test rules rules.test.yml
groups:
  - name: stream-ad-anomalies
    rules:
      # Workers send each incident to Alertmanager with its key and reason. These two stand in where they do not.
      - alert: StreamAdIncidentsOpened
        expr: |
          sum by (pipeline, severity) (increase(stream_ad_alerts_total{status="firing"}[10m])) > 0
          unless on (pipeline) max_over_time(stream_ad_notifier_up[2m]) == 1
        annotations:
          summary: "{{ $labels.pipeline }} has opened incidents; `stream-ad alerts` shows why"
      - alert: StreamAdIncidentsStayOpen
        expr: |
          sum by (pipeline) (stream_ad_open_incidents) > 0
          unless on (pipeline) max_over_time(stream_ad_notifier_up[2m]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has {{ $value }} open incidents; `stream-ad alerts` shows why"
      # On a stream that is as it was, 1% of the p-values are below 0.01.
      - alert: StreamAdScoresShifted
        expr: |
          1 - sum by (pipeline) (rate(stream_ad_score_bucket{le="2.0"}[15m]))
            / sum by (pipeline) (rate(stream_ad_score_count[15m])) > 0.1
          and sum by (pipeline) (increase(stream_ad_score_count[15m])) > 200
          unless sum by (pipeline) (rate(stream_ad_history_messages_total[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the events of {{ $labels.pipeline }} are unusual, against 1% as a rule"

  - name: stream-ad-health
    rules:
      - record: pipeline:stream_ad_messages:rate5m
        expr: sum by (pipeline) (rate(stream_ad_messages_total[5m]))
      - record: pipeline:stream_ad_live_messages:rate5m
        expr: pipeline:stream_ad_messages:rate5m - sum by (pipeline) (rate(stream_ad_history_messages_total[5m]))
      - record: pipeline:stream_ad_waiting_messages:sum
        expr: |
          sum by (pipeline) (stream_ad_lag_messages unless stream_ad_halted == 1)
          + (sum by (pipeline) (stream_ad_routing_lag_messages) or 0 * pipeline:stream_ad_messages:rate5m)

      - alert: StreamAdDown
        expr: absent(up{job="stream-ad"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so nothing is scored
      - alert: StreamAdWorkerDown
        expr: up{job="stream-ad"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} does not answer"
      - alert: StreamAdWorkerNotReady
        expr: stream_ad_ready == 0 unless on (instance) stream_ad_halted == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The worker {{ $labels.instance }} is not scoring all that it should; its /readyz says why"
      - alert: StreamAdPartitionHalted
        expr: max by (pipeline, partition) (stream_ad_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "A fault has halted {{ $labels.pipeline }}/{{ $labels.partition }}; the worker's log says how to go on"

      # Event time stops with the topic, so the pipeline itself cannot notice this.
      - alert: StreamAdTopicSilent
        expr: |
          pipeline:stream_ad_messages:rate5m == 0
          and avg_over_time(pipeline:stream_ad_live_messages:rate5m[7d]) * 900 > 20
          unless pipeline:stream_ad_waiting_messages:sum > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has had no message for 15 minutes, where it usually has over 20"
      - alert: StreamAdTopicIdle
        expr: pipeline:stream_ad_messages:rate5m == 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has had no message for a day"
      - alert: StreamAdFallingBehind
        expr: |
          pipeline:stream_ad_waiting_messages:sum > 300 * pipeline:stream_ad_messages:rate5m
          unless sum by (pipeline) (rate(stream_ad_history_messages_total[5m]) + rate(stream_ad_replayed_messages_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is over 5 minutes of work behind"

      - alert: StreamAdDeadLetters
        expr: sum by (pipeline) (rate(stream_ad_dead_letters_total[5m])) / pipeline:stream_ad_messages:rate5m > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the messages of {{ $labels.pipeline }} cannot be read"
      # A worker finds these as it starts, often before its first scrape, where increase() would miss them.
      - alert: StreamAdPoisonMessage
        expr: |
          sum by (pipeline, cause) (
            stream_ad_dead_letters_total{cause=~"fatal|scoring_error"} - stream_ad_dead_letters_total offset 1h
            or stream_ad_dead_letters_total{cause=~"fatal|scoring_error"}
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has failed on a message ({{ $labels.cause }}), which is now a dead letter"
      - alert: StreamAdInputExpired
        expr: |
          sum by (pipeline) (
            stream_ad_expired_offsets_total - stream_ad_expired_offsets_total offset 1h or stream_ad_expired_offsets_total
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted input of {{ $labels.pipeline }} before it was scored"
      - alert: StreamAdStateDamaged
        expr: |
          sum by (pipeline, kind) (
            stream_ad_disruptions_total{kind=~"corrupt_snapshot|history_changed|model_missing"}
              - stream_ad_disruptions_total offset 1h
            or stream_ad_disruptions_total{kind=~"corrupt_snapshot|history_changed|model_missing"}
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} could not restore its state as it was ({{ $labels.kind }})"
      - alert: StreamAdSnapshotsOld
        expr: max by (pipeline) (stream_ad_snapshot_age_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "A partition of {{ $labels.pipeline }} has not been saved for half an hour"
      - alert: StreamAdModelRefused
        expr: max by (pipeline) (stream_ad_model_refused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The newest model of {{ $labels.pipeline }} cannot be used; the worker's log says why"
      - alert: StreamAdNotifierFailing
        expr: max by (pipeline, alertmanager) (stream_ad_notifier_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The incidents of {{ $labels.pipeline }} do not reach {{ $labels.alertmanager }}"
      - alert: StreamAdTopologiesDiffer
        expr: max(stream_ad_topology_conflict) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers of one app run different topologies, so a pipeline may be unwatched; their logs say which
      - alert: StreamAdRebalancing
        expr: max(increase(stream_ad_rebalances_total[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers keep joining and leaving the group
