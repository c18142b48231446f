# Prometheus's alert rules for the metrics that `sfair nightly` writes. Name this file under rule_files.
groups:
  - name: sfair
    rules:
      - alert: SfairNightlyFailed
        expr: sfair_last_run_success == 0
        labels: { severity: warning }
        annotations:
          summary: The last run of sfair nightly failed.
          description: The cause is in cron's mail, or in `journalctl -u sfair-nightly`.
      # It also fires for a job that never starts, or cannot read its config file.
      - alert: SfairNightlyOverdue
        expr: time() - sfair_last_success_timestamp_seconds > 26 * 3600
        labels: { severity: critical }
        annotations:
          summary: sfair nightly has not succeeded for over a day.
          description: Reports, and the priorities and limits that it exports, are out of date.
      - alert: SfairMetricsMissing
        expr: absent(sfair_last_run_success)
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Prometheus has no metrics from sfair.
          description: Check that node_exporter can read sfair.prom in its --collector.textfile.directory.
      - alert: SfairDataStale
        expr: time() - sfair_data_timestamp_seconds > 30 * 3600
        labels: { severity: warning }
        annotations:
          summary: The data of {{ $labels.cluster }} is {{ $value | humanizeDuration }} old.
          description: If the nightly job succeeds, slurmdbd has stopped writing to its database.
      - alert: SfairDiffersFromSshare
        expr: sfair_audit_mismatches > 0
        labels: { severity: warning }
        annotations:
          summary: On {{ $labels.cluster }}, {{ $value }} associations differ from sshare.
          description: "`sfair audit` looks for the cause."
      - alert: SfairExportHeld
        expr: sfair_export_held_accounts > 0
        labels: { severity: warning }
        annotations:
          summary: On {{ $labels.cluster }}, the exported values of {{ $value }} accounts wait for you.
          description: The night's mail gives each reason after HELD.
      - alert: SfairCriticalFinding
        expr: sfair_findings{severity="critical"} > 0
        annotations:
          summary: The report on {{ $labels.cluster }} has {{ $value }} critical findings.
          description: Its front page lists them.
