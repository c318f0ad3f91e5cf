# promtool test rules examples/deploy/monitoring/alerts.test.yaml
# Each series has one sample a minute. Each test lists every alert that fires, so a false alarm fails it.
rule_files: [alerts.yaml]
tests:
  - name: a healthy node, with brief faults and some refusals
    interval: 1m
    input_series:
      - { series: 'up{job="fixwin"}', values: 1x18 0 0 }
      - { series: 'fixwin_store_up{job="fixwin"}', values: 1x19 0 }
      - { series: 'fixwin_last_reload_successful{job="fixwin"}', values: 1x17 0x2 }
      - { series: 'fixwin_overflow_total{job="fixwin",rule="core"}', values: 7x20 }
      - { series: 'fixwin_requests_total{job="fixwin",outcome="allowed"}', values: 0+600x20 }
      - { series: 'fixwin_requests_total{job="fixwin",outcome="refused"}', values: 0+500x20 }
      - { series: 'fixwin_decision_duration_seconds_bucket{job="fixwin",le="0.05"}', values: 0+995x20 }
      - { series: 'fixwin_decision_duration_seconds_bucket{job="fixwin",le="0.1"}', values: 0+1000x20 }
      - { series: 'fixwin_decision_duration_seconds_bucket{job="fixwin",le="+Inf"}', values: 0+1000x20 }
      - { series: 'fixwin_upstream_errors_total{job="fixwin"}', values: 0+20x20 }
      - { series: 'fixwin_missing_amounts_total{job="fixwin",meter="tokens"}', values: 0x17 1x2 }
      - { series: 'fixwin_waiting_events{job="fixwin"}', values: 0x2 3x4 0 2x3 0 40x7 }
      - { series: 'fixwin_decision_log_dropped_total{job="fixwin"}', values: 7x20 }
    promql_expr_test:
      - { expr: &firing 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: [] }

  - name: one stubborn client on a quiet night
    interval: 1m
    input_series:
      - { series: 'up{job="fixwin"}', values: 1x20 }
      - { series: 'fixwin_requests_total{job="fixwin",outcome="allowed"}', values: 0+5x20 }
      - { series: 'fixwin_requests_total{job="fixwin",outcome="refused"}', values: 0+55x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [] }

  - name: no node is found
    interval: 1m
    input_series:
      - { series: 'up{job="another"}', values: 1x20 }
    promql_expr_test:
      - expr: &names count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="FixwinDown"}', value: 1 }

  - name: every fault, and each lasts
    interval: 1m
    input_series:
      - { series: 'up{job="fixwin"}', values: 0x20 }
      - { series: 'fixwin_store_up{job="fixwin"}', values: 0x20 }
      - { series: 'fixwin_last_reload_successful{job="fixwin"}', values: 0x20 }
      - { series: 'fixwin_overflow_total{job="fixwin",rule="core"}', values: 0+1x20 }
      - { series: 'fixwin_requests_total{job="fixwin",outcome="allowed"}', values: 0+500x20 }
      - { series: 'fixwin_requests_total{job="fixwin",outcome="refused"}', values: 0+600x20 }
      - { series: 'fixwin_decision_duration_seconds_bucket{job="fixwin",le="0.05"}', values: 0+985x20 }
      - { series: 'fixwin_decision_duration_seconds_bucket{job="fixwin",le="0.1"}', values: 0+1000x20 }
      - { series: 'fixwin_decision_duration_seconds_bucket{job="fixwin",le="+Inf"}', values: 0+1000x20 }
      - { series: 'fixwin_upstream_errors_total{job="fixwin"}', values: 0+30x20 }
      - { series: 'fixwin_missing_amounts_total{job="fixwin",meter="tokens"}', values: 0+1x20 }
      - { series: 'fixwin_waiting_events{job="fixwin"}', values: 0+1x20 }
      - { series: 'fixwin_decision_log_dropped_total{job="fixwin"}', values: 0+1x20 }
    promql_expr_test:
      - expr: *names
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="FixwinDown"}', value: 1 }
          - { labels: '{alertname="FixwinStoreDown"}', value: 1 }
          - { labels: '{alertname="FixwinPolicyNotLoaded"}', value: 1 }
          - { labels: '{alertname="FixwinTooManyKeys"}', value: 1 }
          - { labels: '{alertname="FixwinMostRequestsRefused"}', value: 1 }
          - { labels: '{alertname="FixwinSlowDecisions"}', value: 1 }
          - { labels: '{alertname="FixwinUpstreamErrors"}', value: 1 }
          - { labels: '{alertname="FixwinAmountsMissing"}', value: 1 }
          - { labels: '{alertname="FixwinEventsPileUp"}', value: 1 }
          - { labels: '{alertname="FixwinDecisionLogDropsLines"}', value: 1 }
    alert_rule_test:
      - alertname: FixwinTooManyKeys
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fixwin, rule: core, severity: warning }
            exp_annotations: { summary: New clients of core share overflow counters. Raise max_keys. }
