# promtool test rules rules.test.yml
# Each case lists every alert that fires at that moment, so a rule that fires where it should not fails too.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a busy topic falls silent, a sparse one pauses, and one that warmed up has no traffic yet
    interval: 1m
    input_series:
      - {series: 'up{job="stream-ad"}', values: 1x1600}
      - {series: 'stream_ad_messages_total{pipeline="busy"}', values: 0+600x60 36000x30 36600+600x1510}
      - {series: 'stream_ad_history_messages_total{pipeline="busy"}', values: 0x1600}
      - {series: 'stream_ad_messages_total{pipeline="sparse"}', values: 0x30 1x800 2x770}
      - {series: 'stream_ad_history_messages_total{pipeline="sparse"}', values: 0x1600}
      - {series: 'stream_ad_messages_total{pipeline="new"}', values: 0 90000x1600}
      - {series: 'stream_ad_history_messages_total{pipeline="new"}', values: 0 90000x1600}
    promql_expr_test:
      - {eval_time: 70m, expr: &firing 'count by (alertname, pipeline) (ALERTS{alertstate="firing"})'}
      - eval_time: 80m
        expr: *firing
        exp_samples: [{labels: '{alertname="StreamAdTopicSilent", pipeline="busy"}', value: 1}]
      - {eval_time: 95m, expr: *firing}
      - eval_time: 25h
        expr: *firing
        exp_samples: [{labels: '{alertname="StreamAdTopicIdle", pipeline="new"}', value: 1}]

  - name: lag counts with routing, but not during a warm-up or on a halted partition
    interval: 1m
    input_series:
      - {series: 'up{job="stream-ad"}', values: 1x40}
      - {series: 'stream_ad_messages_total{pipeline="slow"}', values: 0+60x40}
      - {series: 'stream_ad_lag_messages{pipeline="slow", partition="0"}', values: 200x40}
      - {series: 'stream_ad_routing_lag_messages{pipeline="slow", partition="0"}', values: 200x40}
      - {series: 'stream_ad_messages_total{pipeline="stalled"}', values: 0+600x10 6000x30}
      - {series: 'stream_ad_history_messages_total{pipeline="stalled"}', values: 0x40}
      - {series: 'stream_ad_lag_messages{pipeline="stalled", partition="0"}', values: 0x10 600+600x30}
      - {series: 'stream_ad_messages_total{pipeline="warming"}', values: 0+60x40}
      - {series: 'stream_ad_history_messages_total{pipeline="warming"}', values: 0+60x40}
      - {series: 'stream_ad_replayed_messages_total{pipeline="warming"}', values: 0x40}
      - {series: 'stream_ad_lag_messages{pipeline="warming", partition="0"}', values: 90000x40}
      - {series: 'stream_ad_messages_total{pipeline="halted"}', values: 0+60x40}
      - {series: 'stream_ad_lag_messages{pipeline="halted", partition="0", instance="a"}', values: 90000x40}
      - {series: 'stream_ad_halted{pipeline="halted", partition="0", instance="a"}', values: 1x40}
      - {series: 'stream_ad_ready{instance="a"}', values: 0x40}
    promql_expr_test:
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamAdFallingBehind", pipeline="slow"}', value: 1}
          - {labels: '{alertname="StreamAdFallingBehind", pipeline="stalled"}', value: 1}
          - {labels: '{alertname="StreamAdPartitionHalted", pipeline="halted"}', value: 1}

  - name: incidents alert through Prometheus only where no worker passes them on
    interval: 1m
    input_series:
      - {series: 'up{job="stream-ad"}', values: 1x40}
      - {series: 'stream_ad_alerts_total{pipeline="plain", status="firing", severity="critical"}', values: 0x5 1x35}
      - {series: 'stream_ad_open_incidents{pipeline="plain"}', values: 0x5 1x20 0x15}
      - {series: 'stream_ad_alerts_total{pipeline="passed", status="firing", severity="critical"}', values: 0x5 1x35}
      - {series: 'stream_ad_open_incidents{pipeline="passed"}', values: 0x5 1x20 0x15}
      - {series: 'stream_ad_notifier_up{pipeline="passed", alertmanager="a"}', values: 1x40}
      - {series: 'stream_ad_notifier_up{pipeline="passed", alertmanager="b"}', values: 1x25 0x15}
    alert_rule_test:
      - eval_time: 7m
        alertname: StreamAdIncidentsOpened
        exp_alerts:
          - exp_labels: {pipeline: plain, severity: critical}
            exp_annotations: {summary: "plain has opened incidents; `stream-ad alerts` shows why"}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples: [{labels: '{alertname="StreamAdIncidentsStayOpen", pipeline="plain"}', value: 1}]
      - eval_time: 35m
        expr: *firing
        exp_samples: [{labels: '{alertname="StreamAdNotifierFailing", pipeline="passed"}', value: 1}]

  - name: scores shift and messages cannot be read
    interval: 1m
    input_series:
      - {series: 'up{job="stream-ad"}', values: 1x40}
      - {series: 'stream_ad_score_count{pipeline="calm"}', values: 0+1000x40}
      - {series: 'stream_ad_score_bucket{pipeline="calm", le="2.0"}', values: 0+990x40}
      - {series: 'stream_ad_messages_total{pipeline="calm"}', values: 0+1000x40}
      - {series: 'stream_ad_dead_letters_total{pipeline="calm"}', values: 0+1x40}
      - {series: 'stream_ad_score_count{pipeline="few"}', values: 0+2x40}
      - {series: 'stream_ad_score_bucket{pipeline="few", le="2.0"}', values: 0+1x40}
      - {series: 'stream_ad_score_count{pipeline="odd"}', values: 0+1000x40}
      - {series: 'stream_ad_score_bucket{pipeline="odd", le="2.0"}', values: 0+750x40}
      - {series: 'stream_ad_messages_total{pipeline="odd"}', values: 0+1000x40}
      - {series: 'stream_ad_dead_letters_total{pipeline="odd"}', values: 0+50x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: StreamAdScoresShifted
        exp_alerts:
          - exp_labels: {pipeline: odd, severity: warning}
            exp_annotations: {summary: "25% of the events of odd are unusual, against 1% as a rule"}
      - eval_time: 30m
        alertname: StreamAdDeadLetters
        exp_alerts:
          - exp_labels: {pipeline: odd, severity: warning}
            exp_annotations: {summary: "5% of the messages of odd cannot be read"}

  - name: a loss that came before the first scrape alerts for an hour
    interval: 1m
    input_series:
      - {series: 'up{job="stream-ad"}', values: 1x90}
      - {series: 'stream_ad_expired_offsets_total{pipeline="p"}', values: 500x90}
      - {series: 'stream_ad_disruptions_total{pipeline="p", kind="corrupt_snapshot"}', values: 1x90}
      - {series: 'stream_ad_disruptions_total{pipeline="q", kind="routing_started"}', values: 1x90}
      - {series: 'stream_ad_dead_letters_total{pipeline="p", cause="fatal"}', values: 1x90}
      - {series: 'stream_ad_dead_letters_total{pipeline="q", cause="invalid_json"}', values: 1x90}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamAdInputExpired", pipeline="p"}', value: 1}
          - {labels: '{alertname="StreamAdStateDamaged", pipeline="p"}', value: 1}
          - {labels: '{alertname="StreamAdPoisonMessage", pipeline="p"}', value: 1}
      - {eval_time: 70m, expr: *firing}

  - name: workers in trouble
    interval: 1m
    input_series:
      - {series: 'up{job="stream-ad", instance="a"}', values: 1x40 0x20}
      - {series: 'up{job="stream-ad", instance="b"}', values: 1x5 0x55}
      - {series: 'stream_ad_ready{instance="a"}', values: 1x5 0x34 stale}
      - {series: 'stream_ad_rebalances_total{instance="a"}', values: 0+1x30}
      - {series: 'stream_ad_topology_conflict{instance="a"}', values: 1x30}
      - {series: 'stream_ad_snapshot_age_seconds{pipeline="p"}', values: 0+70x30}
      - {series: 'stream_ad_model_refused{pipeline="p"}', values: 0x5 1x25}
    promql_expr_test:
      - {eval_time: 8m, expr: *firing}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamAdWorkerDown"}', value: 1}
          - {labels: '{alertname="StreamAdWorkerNotReady"}', value: 1}
          - {labels: '{alertname="StreamAdRebalancing"}', value: 1}
          - {labels: '{alertname="StreamAdTopologiesDiffer"}', value: 1}
          - {labels: '{alertname="StreamAdSnapshotsOld", pipeline="p"}', value: 1}
          - {labels: '{alertname="StreamAdModelRefused", pipeline="p"}', value: 1}
      - eval_time: 48m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamAdDown"}', value: 1}
          - {labels: '{alertname="StreamAdWorkerDown"}', value: 1}
