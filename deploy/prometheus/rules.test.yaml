# promtool test rules rules.test.yaml
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'belfry_leader{job="belfry",instance="a"}', values: 1x5 0x40}
      - {series: 'belfry_leader{job="belfry",instance="b"}', values: 0x9 1x35}
      - {series: 'belfry_job_missed_times_total{instance="b",job_name="sync",group="g"}', values: _x10 4x35}
      - {series: 'belfry_job_last_run_failed{instance="a",job_name="sync",group="g"}', values: 0 1x5}
      - {series: 'belfry_job_enabled{instance="a",job_name="sync",group="g"}', values: 1x3 0x2}
    alert_rule_test:
      - {alertname: BelfryHasNoLeader, eval_time: 5m}
      - alertname: BelfryHasNoLeader
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No scheduler leads, so no job starts"}
      - {alertname: BelfryHasNoLeader, eval_time: 11m}
      - alertname: BelfryJobMissedTimes
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job_name: sync, group: g}
            exp_annotations: {summary: sync missed scheduled times}
      - {alertname: BelfryJobMissedTimes, eval_time: 30m}
      - alertname: BelfryJobFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job_name: sync, group: g}
            exp_annotations: {summary: The last run of sync failed}
      - {alertname: BelfryJobFailed, eval_time: 5m}
  - interval: 5m
    input_series:
      - {series: 'belfry_job_last_success_timestamp_seconds{job_name="sync",group="g"}', values: 0x340}
      - {series: 'belfry_job_enabled{job_name="sync",group="g"}', values: 1x340}
      - {series: 'belfry_job_next_time_timestamp_seconds{job_name="sync",group="g"}', values: 300+300x340}
    alert_rule_test:
      - {alertname: BelfryJobHasNotSucceeded, eval_time: 25h}
      - alertname: BelfryJobHasNotSucceeded
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: critical, job_name: sync, group: g}
            exp_annotations: {summary: sync has not succeeded for over a day}
