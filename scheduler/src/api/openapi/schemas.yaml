# The shapes that the handlers name. `XList` is made for any `X`. Tests compare these with the fields
# that are read, and with real replies.
Text: &text {type: [string, "null"]}
Whole: &whole {type: [integer, "null"]}
Number: &number {type: [number, "null"]}
Flag: &flag {type: [boolean, "null"]}
Time: &time {type: [string, "null"], format: date-time}
Duration: &duration {type: [string, "null"], examples: [500ms, 30s, 5m, 2h, 30d]}
Texts: &texts {type: [array, "null"], items: {type: string}}
TextMap: &map {type: [object, "null"], additionalProperties: {type: [string, number, boolean, "null"]}}
Document: {type: object}
File: {type: string, contentMediaType: application/octet-stream}

Problem:
  type: object
  required: [status, detail]
  properties: {title: *text, status: *whole, detail: *text}
Reason:
  type: [object, "null"]
  properties: {code: *text, message: *text}
Amounts:
  type: object
  properties: {cpuCount: *number, memoryMB: *number}
Health: {type: object, properties: {status: *text}}
Count: {type: object, properties: {count: *whole, partial: *flag}}
Version: {type: object, properties: {version: *text}}

Login:
  type: object
  required: [username, password]
  properties: {username: *text, password: *text}
AccessToken: {type: object, properties: {accessToken: *text}}
SingleSignOn: {type: object, properties: {enabled: *flag}}
SignOnStart: {type: object, required: [redirectUri], properties: {redirectUri: *text}}
SignOnChallenge: {type: object, properties: {url: *text, state: *text, verifier: *text}}
SignOnFinish:
  type: object
  required: [code, verifier, redirectUri]
  properties: {code: *text, verifier: *text, redirectUri: *text}
Caller: {type: object, properties: {name: *text, role: *text, groups: *texts}}
Principal:
  type: object
  properties:
    name: *text
    role: {type: string, enum: [guest, admin]}
    groups: *texts
    password: {type: string, description: Of an account}
    expiresAt: *time
    createdAt: {type: string, format: date-time, readOnly: true}
    token: {type: string, readOnly: true, description: Only in the reply that creates a token}
Secret:
  type: object
  properties:
    name: *text
    value: {type: string, description: Is always shown masked}
    group: *text
    updatedAt: {type: string, format: date-time, readOnly: true}

Cluster:
  type: object
  properties: {role: *text, leader: *text, epoch: *whole, schedulers: *texts, paused: *flag, problem: *text}
Agent:
  type: object
  properties:
    name: *text
    state: {type: string, examples: [ready, draining, lost]}
    connected: *flag
    attempts: *whole
    total: {$ref: Amounts}
    free: {$ref: Amounts}
    labels: *map
    reservedFor: *texts
    isolation: *text
    isolationNote: *text
Group:
  type: object
  properties:
    name: *text
    cpuCount: *number
    memoryMB: *number
    maxConcurrentShards: *whole
    weight: *whole
    maxPriority: *whole
    reservedAgents: *map
    used: {type: object, readOnly: true, properties: {cpuCount: *number, memoryMB: *number, shards: *whole}}

App:
  type: object
  required: [appURL]
  properties:
    appName: *text
    appURL: {type: string, examples: ["http://127.0.0.1:8080/app.tar.gz"]}
    bootstrapScript: *text
    cpuCount: *number
    memoryMB: *number
    appCacheEnable: *flag
    appCacheEnabled: {type: boolean, deprecated: true}
    eventTraceSamplingCount: *whole
    sha256: *text
    disabled: *flag

Upstream:
  type: [object, string]
  properties: {job: *text, "on": {type: string, enum: [succeeded, failed, finished]}}
Job:
  type: object
  examples: [{command: date, every: 1h}]
  properties:
    jobName: *text
    description: *text
    disabled: *flag
    appName: *text
    command: {type: [string, array, "null"], items: {type: string}, description: A string goes to `sh -c`}
    env: *map
    secrets: {type: object, additionalProperties: {type: string}, description: The stored secret for each variable}
    props: *map
    jobParameter: *text
    jobClass: *text
    beanName: *text
    jobExecutionType: {type: string, enum: [TRANSIENT, DAEMON]}
    cpuCount: *number
    memoryMB: *number
    shardingTotalCount: {type: integer, minimum: 1, maximum: 10000}
    shardingItemParameters: {type: [string, array, "null"], items: {type: string}}
    cron: *text
    every: *duration
    timeZone: *text
    dst: {type: string, enum: [shift, skip]}
    startAt: *text
    endAt: *text
    excludeDates: *texts
    jitter: *duration
    after: {type: array, items: {$ref: Upstream}}
    afterTimeout: *duration
    overlap: {type: string, enum: [skip, queueOne, queueAll, replace, allow]}
    catchUp: *whole
    misfire: *flag
    maxConcurrentRuns: *whole
    maxConcurrentShards: *whole
    maxShardsPerAgent: *whole
    timeout: *duration
    killGrace: *duration
    heartbeatTimeout: *duration
    retry:
      type: [object, "null"]
      properties:
        maxAttempts: *whole
        backoff: {type: string, enum: [exponential, fixed, ladder, cron, random]}
        delay: *duration
        factor: *number
        maxDelay: *duration
        delays: *texts
        cron: *text
        deadline: *duration
        exceptExitCodes: {type: array, items: {type: integer}}
    failover: *flag
    exclusive: *flag
    jobErrorHandlerType: {type: string, enum: [LOG, THROW, IGNORE, EMAIL, WECHAT, DINGTALK, LARK, WEBHOOK]}
    callback: *text
    group: *text
    priority: *whole
    constraints: *map
    gang: *flag
    broadcast: *flag
    route: {type: string, examples: [spread, pack, roundRobin, random, lru, consistentHash]}
    jobShardingStrategyType: {type: string, enum: [AVG_ALLOCATION, ODEVITY, ROUND_ROBIN]}
    pull: *flag
    closeAlternatives: *flag
    keepRuns: *whole
    scriptCommandLine: {type: string, deprecated: true}
    streamingProcess: {type: boolean, deprecated: true}
    monitorExecution: {type: boolean, deprecated: true}
    overwrite: {type: boolean, deprecated: true}
    maxTimeDiffSeconds: {type: integer, deprecated: true}
    reconcileIntervalMinutes: {type: integer, deprecated: true}
    jobExecutorServiceHandlerType: {type: string, deprecated: true}
    jobType: {type: string, deprecated: true}
    applicationContext: {type: string, deprecated: true}
    jobProperties: {deprecated: true}
    uid: {type: string, readOnly: true}
    revision: {type: integer, readOnly: true}
    nextFireAt: {type: [string, "null"], format: date-time, readOnly: true}
    status:
      type: object
      readOnly: true
      description: Only with `status=true`
      properties:
        running: *whole
        waiting: *whole
        deadLetters: *whole
        crashing: {type: boolean, description: A shard of this service keeps ending}
        appDisabled: {type: boolean, description: Only its app holds it back}
        lastRun: {type: [object, "null"], properties: {id: *text, state: *text, endedAt: *time}}
        lastSuccessAt: *time
Explanation: {type: object, properties: {reasons: {type: array, items: {$ref: Reason}}}}
Workflow:
  type: object
  properties:
    jobs: {type: array, items: {type: object, properties: {jobName: *text, after: {type: array, items: {$ref: Upstream}}}}}
    partial: *flag
SchedulePreview:
  type: object
  properties:
    timeZone: *text
    items: {type: array, items: {type: object, properties: {at: *time, local: *text}}}

Submission:
  type: object
  properties:
    parameter: *text
    at: *time
    delay: *duration
    idempotencyKey: *text
    tenant: *text
    correlationId: *text
    externalId: *text
    parentId: *text
    labels: *map
    state: {}
Submissions: {anyOf: [{$ref: Submission}, {type: array, maxItems: 10000, items: {$ref: Submission}}]}
Backfill: {type: object, required: [from, to], properties: {from: *text, to: *text}}
Progress: {type: [object, "null"], properties: {percent: *number, text: *text}}
Attempt:
  type: object
  properties:
    number: *whole
    agent: *text
    fencingToken: *whole
    state: {type: string, examples: [starting, running, succeeded, failed, timedOut, outOfMemory, killed, lost]}
    exitCode: *whole
    reason: {$ref: Reason}
    message: *text
    error: *text
    progress: {$ref: Progress}
    startedAt: *time
    endedAt: *time
Shard:
  type: object
  properties:
    item: *whole
    state: *text
    reason: {$ref: Reason}
    output: {}
    savedState: {}
    stateVersion: *whole
    revision: *whole
    wakeAt: *time
    children: *texts
    runningMs: *whole
    waitingMs: *whole
    attempts: {type: array, items: {$ref: Attempt}}
Run:
  type: object
  required: [id, jobName]
  properties:
    id: *text
    jobName: *text
    jobUid: *text
    trigger: {type: string, examples: [schedule, catchUp, backfill, api, dependency, parent, service]}
    scheduledAt: *time
    state: {type: string, examples: [pending, running, blocked, succeeded, failed, cancelled, skipped]}
    reason: {$ref: Reason}
    count: *whole
    parameter: *text
    submittedBy: *text
    arguments: *texts
    group: *text
    tenant: *text
    correlationId: *text
    externalId: *text
    parentId: *text
    labels: *map
    retryOf: *text
    startedAt: *time
    endedAt: *time
    shards: {type: array, items: {$ref: Shard}, description: Left out of lists}
RunOrRuns: {anyOf: [{$ref: Run}, {type: array, items: {$ref: Run}}]}
Retry:
  type: object
  properties: {runId: *text, jobName: *text, shard: *whole, attempt: *whole, agent: *text, reason: {$ref: Reason}, nextAttemptAt: *time}
LetterChoice: {type: object, properties: {ids: *texts, job: *text, all: *flag}}
Retried:
  type: object
  properties:
    retried: {type: array, items: {type: object, properties: {id: *text, retryOf: *text}}}
    refused: {type: array, items: {type: object, properties: {id: *text, detail: *text}}}
    more: *flag
Dismissed: {type: object, properties: {dismissed: *texts, more: *flag}}

LeaseRequest:
  type: object
  properties: {consumer: *text, duration: *duration, wait: *duration, max: *whole, tenant: *text, runId: *text}
RecordRequest:
  type: object
  properties:
    consumer: *text
    duration: *duration
    parameter: *text
    arguments: *texts
    tenant: *text
    correlationId: *text
    externalId: *text
    parentId: *text
    labels: *map
Lease:
  type: object
  properties:
    id: *text
    expiresAt: *time
    fencingToken: *whole
    run: {$ref: Run}
    shard: *whole
    attempt: *whole
    parameter: *text
    shardParameter: *text
    state: {}
    stateVersion: *whole
    revision: *whole
    inputs: {type: array, items: {type: object}}
ExtensionRequest: {type: object, properties: {duration: *duration, progress: {$ref: Progress}}}
Extension: {type: object, properties: {expiresAt: *time, stop: *flag}}
Verdict:
  type: object
  properties:
    status: {type: string, enum: [succeeded, failed]}
    exitCode: *whole
    message: *text
    error: *text
    log: *text
    output: {}
    state: {}
    stateVersion: *whole
    sleep: *duration
    wakeAt: *time
    spawn: {type: array, items: {type: object, required: [job], properties: {job: *text, parameter: *text, state: {}}}}
    retry: *flag
    retryAt: *time
    retryDelay: *duration

Callback:
  type: object
  properties: {id: *text, runId: *text, jobName: *text, url: *text, failures: *whole, lastError: *text, nextTryAt: *time}
AlertRule:
  type: object
  required: [type, props]
  properties:
    name: *text
    type: {type: string, enum: [EMAIL, WECHAT, DINGTALK, LARK, WEBHOOK]}
    props: *map
    job: *text
    group: *text
    "on": {type: array, items: {type: string, enum: [failed, missed, agentLost]}}
    waitingFor: *duration
    runningFor: *duration
    backlog: *whole
    deadLetters: *whole
Notification:
  type: object
  properties:
    id: *text
    event: *text
    message: *text
    count: *whole
    raisedAt: *time
    rule: *text
    type: *text
    jobName: *text
    runId: *text
    state: {type: string, examples: [pending, delivered, abandoned]}
    failures: *whole
    lastError: *text
    nextTryAt: *time

Manifest:
  type: object
  properties:
    groups: {type: array, items: {$ref: Group}}
    apps: {type: array, items: {$ref: App}}
    jobs: {type: array, items: {$ref: Job}}
    alerts: {type: array, items: {$ref: AlertRule}}
Changes:
  type: array
  items: {type: object, properties: {field: *text, from: {}, to: {}}}
Applied:
  type: object
  properties:
    dryRun: *flag
    items:
      type: array
      items:
        type: object
        properties: {kind: *text, name: *text, action: {type: string, examples: [create, update, none]}, changes: {$ref: Changes}}
AuditEntry:
  type: object
  properties: {id: *text, at: *time, actor: *text, actorKind: *text, action: *text, kind: *text, name: *text, changes: {$ref: Changes}}

Overview:
  type: object
  properties:
    jobs: {type: object, properties: {total: *whole, disabled: *whole}}
    runs: {type: object, properties: {running: *whole, waiting: *whole, deadLetters: *whole}}
    agents: {type: object, properties: {ready: *whole, draining: *whole, lost: *whole}}
    total: {$ref: Amounts}
    used: {$ref: Amounts}
    attention:
      type: array
      description: At most 50, the gravest first
      items:
        type: object
        properties:
          kind: {type: string, examples: [history, held, agentLost, failed, waiting, missed, deadLetters]}
          name: *text
          runId: *text
          since: *time
          message: *text
    attentionCount: *whole
Statistics:
  type: object
  properties:
    step: *duration
    partial: *flag
    items:
      type: array
      items:
        type: object
        properties:
          start: *time
          succeeded: *whole
          failed: *whole
          missed: *whole
          meanLatenessMs: *whole
          maxLatenessMs: *whole
          attempts: *whole
          cpuCount: *number
          memoryMB: *number

LiteNamespaces: {type: object, properties: {enabled: *flag, namespaces: *texts}}
LiteNamespace:
  type: object
  properties:
    jobs: {type: array, items: {$ref: LiteJob}}
    servers: &liteServers {type: array, items: {$ref: LiteServer}}
LiteServer:
  type: object
  properties: {serverIp: *text, instances: *texts, jobNames: *texts, disabledJobNames: *texts}
LiteJob:
  type: object
  properties:
    jobName: *text
    status: {type: string, examples: [OK, CRASHED, DISABLED, SHARDING_FLAG]}
    description: *text
    cron: *text
    instanceCount: *whole
    shardingTotalCount: *whole
    config: {anyOf: [{$ref: LiteConfig}, {type: "null"}]}
    servers: *liteServers
    items:
      type: array
      items:
        type: object
        properties:
          item: *whole
          serverIp: *text
          instanceId: *text
          status: {type: string, examples: [PENDING, RUNNING, DISABLED, SHARDING_FLAG]}
          failover: *flag
LiteConfig:
  type: object
  required: [shardingTotalCount]
  properties:
    jobName: {type: string}
    cron: *text
    timeZone: *text
    shardingTotalCount: {type: integer, minimum: 1, maximum: 5000}
    shardingItemParameters: *text
    jobParameter: *text
    monitorExecution: {type: boolean}
    failover: {type: boolean}
    misfire: {type: boolean}
    maxTimeDiffSeconds: {type: integer}
    reconcileIntervalMinutes: {type: integer}
    jobShardingStrategyType: *text
    jobExecutorServiceHandlerType: *text
    jobErrorHandlerType: *text
    jobListenerTypes: *texts
    description: *text
    props: {type: [object, "null"], additionalProperties: {type: string}}
    disabled: {type: boolean}
    overwrite: {type: boolean}
    label: *text
    staticSharding: {type: boolean}
LiteAction:
  type: object
  required: [action]
  properties:
    action: {type: string, enum: [trigger, disable, enable, shutdown, remove]}
    job: *text
    server: *text
    item: *whole
LiteDump: {type: object, properties: {dump: *text}}
