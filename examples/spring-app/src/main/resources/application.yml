spring:
  application:
    name: shop

# The token comes from the variable BELFRY_TOKEN.
belfry:
  url: http://127.0.0.1:8899

# All of this is as it was for ElasticJob-Lite.
elasticjob:
  regCenter:
    serverLists: 127.0.0.1:2181
    namespace: shop
  jobs:
    settle:
      elasticJobClass: example.shop.SettleJob
      cron: "* * * * * ?"
      shardingTotalCount: 10
      shardingItemParameters: 0=north,1=east,2=south,3=west
      jobParameter: 50
      failover: true
      misfire: true
      overwrite: true
