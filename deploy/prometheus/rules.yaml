# Example alert rules. They expect every scheduler to be scraped by a job named `belfry`.
groups:
  - name: belfry
    rules:
      - alert: BelfryHasNoLeader
        expr: absent(belfry_leader{job="belfry"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No scheduler leads, so no job starts"}
      - alert: BelfrySchedulerIsDown
        expr: up{job="belfry"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: BelfryIsPaused
        expr: max(belfry_paused) == 1
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Nothing starts until the restored cluster is resumed"}
      - alert: BelfryAgentIsLost
        expr: max(belfry_agents{state="lost"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Lost agents: {{ $value }}"}
      - alert: BelfryHistoryIsBehind
        expr: max(belfry_history_backlog_runs) > 1000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} finished runs wait for the history's database"}
      - alert: BelfryRunsStartLate
        expr: histogram_quantile(0.99, sum by (le) (rate(belfry_lateness_seconds_bucket[15m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "One run in a hundred starts {{ $value | humanizeDuration }} late"}

      # `by (job_name, group)` keeps an alert the same one when another scheduler leads.
      - alert: BelfryJobFailed
        expr: max by (job_name, group) (belfry_job_last_run_failed * belfry_job_enabled) == 1
        labels: {severity: warning}
        annotations: {summary: "The last run of {{ $labels.job_name }} failed"}
      - alert: BelfryAttemptsKeepFailing
        expr: sum by (job_name, group) (increase(belfry_job_failed_attempts_total[10m])) > 5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job_name }} keeps failing, or is a service that keeps ending"}
      # A new leader counts the times of an outage before it is first scraped, which `increase` cannot see.
      - alert: BelfryJobMissedTimes
        expr: |
          sum by (job_name, group) (
            (belfry_job_missed_times_total unless belfry_job_missed_times_total offset 15m)
            or increase(belfry_job_missed_times_total[15m])
          ) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job_name }} missed scheduled times"}
      - alert: BelfryServiceUnhealthy
        expr: |
          max by (job_name, group) (belfry_job_replicas_healthy < belfry_job_replicas_wanted and belfry_job_enabled == 1)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Only {{ $value }} replicas of {{ $labels.job_name }} are healthy"}
      - alert: BelfryJobWaits
        expr: max by (job_name, group) (belfry_job_longest_wait_seconds * belfry_job_enabled) > 600
        labels: {severity: warning}
        annotations: {summary: "A run waits; `belfry explain {{ $labels.job_name }}` says why"}
      # For jobs that run at least daily. Copy it with a `job_name` and another limit for the others.
      - alert: BelfryJobHasNotSucceeded
        expr: |
          time() - max by (job_name, group) (belfry_job_last_success_timestamp_seconds) > 26 * 3600
          and on (job_name, group) belfry_job_enabled == 1
          and on (job_name, group) belfry_job_next_time_timestamp_seconds
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job_name }} has not succeeded for over a day"}
