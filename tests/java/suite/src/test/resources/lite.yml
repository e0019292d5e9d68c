elasticjob:
  regCenter:
    serverLists: 127.0.0.1:1
    namespace: shop
  tracing:
    type: RDB
  jobs:
    simpleJob:
      elasticJobClass: belfry.tests.lite.Lite$Simple
      cron: "* * * * * ?"
      timeZone: GMT+08:00
      shardingTotalCount: 2
      shardingItemParameters: 0=北京,1=Zürich
      jobListenerTypes:
        - each
      jobShardingStrategyType: ROUND_ROBIN
      monitorExecution: true
      failover: true
      misfire: true
    dataflow_job:
      elastic-job-class: belfry.tests.lite.Lite$Dataflow
      job-bootstrap-bean-name: dataflowBean
      sharding-total-count: 1
      job-executor-service-handler-type: SINGLE_THREAD
      monitor-execution: false
      props:
        streaming.process: true
    scriptJob:
      elasticJobType: SCRIPT
      cron: 0 0 3 * * ?
      shardingTotalCount: 1
      disabled: true
      jobErrorHandlerType: WECHAT
      props:
        script.command.line: "echo from a script:"
        wechat:
          webhook: http://127.0.0.1:1/hook
          connectTimeoutMilliseconds: 1234
