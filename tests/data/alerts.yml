# For `promtool test rules`, whose clock starts at 0. A night succeeds then, and no other follows.
rule_files: [../../docs/monitoring/alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - { series: sfair_last_run_success, values: 1x400 }
      - { series: sfair_last_success_timestamp_seconds, values: 0x400 }
      - { series: 'sfair_data_timestamp_seconds{cluster="a"}', values: 0x400 }
      - { series: 'sfair_audit_mismatches{cluster="a"}', values: 0x400 }
      - { series: 'sfair_findings{cluster="a",severity="critical"}', values: 0x400 }
      - { series: 'sfair_findings{cluster="a",severity="warning"}', values: 3x400 }
      - { series: 'sfair_export_held_accounts{cluster="a"}', values: 0x400 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 25h }
      - expr: count by (alertname) (ALERTS)
        eval_time: 27h
        exp_samples: [{ labels: '{alertname="SfairNightlyOverdue"}', value: 1 }]
      - expr: count(ALERTS{alertname="SfairDataStale",cluster="a"})
        eval_time: 31h
        exp_samples: [{ labels: "{}", value: 1 }]
  - interval: 5m
    input_series:
      - { series: sfair_last_run_success, values: 0x12 }
      - { series: 'sfair_audit_mismatches{cluster="a"}', values: 2x12 }
      - { series: 'sfair_export_held_accounts{cluster="a"}', values: 1x12 }
      - { series: 'sfair_findings{cluster="a",severity="critical"}', values: 1x12 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="SfairNightlyFailed"}', value: 1 }
          - { labels: '{alertname="SfairDiffersFromSshare"}', value: 1 }
          - { labels: '{alertname="SfairExportHeld"}', value: 1 }
          - { labels: '{alertname="SfairCriticalFinding"}', value: 1 }
      - expr: count by (alertname, alertstate) (ALERTS)
        eval_time: 3h
        exp_samples: [{ labels: '{alertname="SfairMetricsMissing",alertstate="firing"}', value: 1 }]
