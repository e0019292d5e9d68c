<?xml version="1.0" encoding="UTF-8"?>
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xmlns:context="http://www.springframework.org/schema/context"
       xmlns:elasticjob="http://shardingsphere.apache.org/schema/elasticjob"
       xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
                           http://www.springframework.org/schema/context http://www.springframework.org/schema/context/spring-context.xsd
                           http://shardingsphere.apache.org/schema/elasticjob http://shardingsphere.apache.org/schema/elasticjob/elasticjob.xsd">
  <context:property-placeholder/>
  <elasticjob:zookeeper id="regCenter" server-lists="127.0.0.1:1" namespace="shop" max-retries="3"/>
  <elasticjob:rdb-tracing id="trace" data-source-ref="removedDataSource"/>
  <elasticjob:snapshot id="snapshot" registry-center-ref="regCenter" dump-port="9888"/>

  <bean id="simple" class="belfry.tests.lite.Lite$Simple"/>
  <elasticjob:job id="${simple.name}" job-ref="simple" registry-center-ref="regCenter" tracing-ref="trace" cron="${simple.cron}"
                  sharding-total-count="${simple.shards}" sharding-item-parameters="0=east,1=west" job-listener-types="each, once"
                  time-zone="GMT+8" description="From XML" failover="true" overwrite="true"/>
  <elasticjob:job id="script" job-type="SCRIPT" registry-center-ref="regCenter" sharding-total-count="1">
    <props>
      <prop key="script.command.line">
        echo ${simple.name}
      </prop>
    </props>
  </elasticjob:job>
  <elasticjob:job id="byClass" class="belfry.tests.lite.Lite$Dataflow" registry-center-ref="regCenter" sharding-total-count="1"/>
  <elasticjob:job-scanner id="scanner" base-package="belfry.tests.lite"/>
</beans>
