<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>belfry.tests</groupId>
  <artifactId>elasticjob-lite</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.shardingsphere.elasticjob</groupId>
      <artifactId>elasticjob-lite-core</artifactId>
      <version>3.0.3</version>
    </dependency>
  </dependencies>
</project>
