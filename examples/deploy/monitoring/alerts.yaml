# Prometheus alert rules. FixwinDown expects the scrape job to be named `fixwin`.
groups:
  - name: fixwin
    rules:
      - alert: FixwinDown
        expr: up{job="fixwin"} == 0 or absent(up{job="fixwin"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A node does not answer, or Prometheus finds none.

      - alert: FixwinStoreDown
        expr: fixwin_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Redis or the disk has failed, so on_store_error decides. The node's log says why.

      - alert: FixwinPolicyNotLoaded
        expr: fixwin_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The changed policy is invalid. The old rules are in force, and a restart would fail.

      - alert: FixwinTooManyKeys
        expr: sum by (job, rule) (rate(fixwin_overflow_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: New clients of {{ $labels.rule }} share overflow counters. Raise max_keys.

      - alert: FixwinMostRequestsRefused
        # The second condition keeps one stubborn client from raising this on a quiet night.
        expr: |
          sum by (job) (rate(fixwin_requests_total{outcome="refused"}[5m]))
            / sum by (job) (rate(fixwin_requests_total[5m])) > 0.5
          and sum by (job) (rate(fixwin_requests_total[5m])) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over half of all requests are refused. Look for an attack, or a limit that is too low.

      - alert: FixwinSlowDecisions
        expr: histogram_quantile(0.99, rate(fixwin_decision_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than one decision in 100 takes over 50 ms.

      - alert: FixwinUpstreamErrors
        expr: |
          sum by (job) (rate(fixwin_upstream_errors_total[5m]))
            / sum by (job) (rate(fixwin_requests_total{outcome="allowed"}[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The proxy answers over 5% of the allowed requests with 502 or 504.

      - alert: FixwinAmountsMissing
        expr: sum by (job, meter) (rate(fixwin_missing_amounts_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The proxy finds no sure amount for {{ $labels.meter }} in some responses.

      - alert: FixwinEventsPileUp
        # Every node sees the same events. The minimum passes over those that are just on their way.
        expr: max by (job) (min_over_time(fixwin_waiting_events[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Events wait, and are dropped after a day. The webhook fails, or no node has --webhook.

      - alert: FixwinDecisionLogDropsLines
        expr: rate(fixwin_decision_log_dropped_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The decision log's output is too slow, or cannot be written.
