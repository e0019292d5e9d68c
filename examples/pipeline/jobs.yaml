x-step: &step
  appName: orders
  outputFiles: true
  failover: true
  retry: {maxAttempts: 3, delay: 1s}

jobs:
  - <<: *step
    jobName: extract
    command: .venv/bin/python pipeline.py extract
    cron: 30 0 * * *
    timeZone: Europe/Berlin
    shardingTotalCount: 8
    parameters:
      min_cents: {type: integer, default: 0, description: Smaller orders are left out}

  - <<: *step
    jobName: transform
    command: .venv/bin/python pipeline.py transform
    after: [{job: extract, byShard: true}]
    shardingTotalCount: 8

  - <<: *step
    jobName: load
    command: .venv/bin/python pipeline.py load
    after: [{job: transform}]
