<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>3.5.16</version>
    <relativePath/>
  </parent>
  <groupId>example</groupId>
  <artifactId>shop</artifactId>
  <version>1</version>

  <dependencies>
    <!-- In place of elasticjob-lite-spring-boot-starter. `mvn install` at the root of Belfry's checkout provides it. -->
    <dependency>
      <groupId>belfry</groupId>
      <artifactId>belfry-spring-boot-starter</artifactId>
      <version>0.2.0</version>
    </dependency>
    <!-- For the interface that SettleJob implements. -->
    <dependency>
      <groupId>org.apache.shardingsphere.elasticjob</groupId>
      <artifactId>elasticjob-simple-executor</artifactId>
      <version>3.0.3</version>
    </dependency>
    <!-- For the arguments of @BelfryRetry. -->
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-json</artifactId>
    </dependency>
  </dependencies>

  <build>
    <finalName>shop</finalName>
    <plugins>
      <plugin>
        <groupId>org.springframework.boot</groupId>
        <artifactId>spring-boot-maven-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
