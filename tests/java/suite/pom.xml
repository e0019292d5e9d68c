<?xml version="1.0" encoding="UTF-8"?>
<!-- Tests of the installed artifacts against a real scheduler. tests/java/run.sh runs them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>belfry</groupId>
    <artifactId>belfry-parent</artifactId>
    <version>0.2.0</version>
    <relativePath>../../..</relativePath>
  </parent>
  <artifactId>belfry-tests</artifactId>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <boot.version>${boot3.version}</boot.version>
    <elasticjob.version>3.0.3</elasticjob.version>
    <!-- The tests are short, so the JVM's slower compiler would only take their two cores. -->
    <argLine>-XX:TieredStopAtLevel=1 -XX:+UseSerialGC</argLine>
  </properties>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.springframework.boot</groupId>
        <artifactId>spring-boot-dependencies</artifactId>
        <version>${boot.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>belfry</groupId>
      <artifactId>belfry-spring</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>belfry</groupId>
      <artifactId>belfry-spring-boot-starter</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-actuator</artifactId>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-json</artifactId>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-test</artifactId>
    </dependency>
    <dependency>
      <groupId>org.apache.shardingsphere.elasticjob</groupId>
      <artifactId>elasticjob-lite-spring-boot-starter</artifactId>
      <version>${elasticjob.version}</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${project.basedir}/target/boot-${boot.version}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <redirectTestOutputToFile>true</redirectTestOutputToFile>
          <failIfNoTests>true</failIfNoTests>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <!-- The tests of Spring again, with its next version and ElasticJob's. -->
    <profile>
      <id>boot4</id>
      <properties>
        <boot.version>${boot4.version}</boot.version>
        <elasticjob.version>3.0.4</elasticjob.version>
        <surefire.includes>**/spring/*Test.java,**/ElasticJobClassesTest.java</surefire.includes>
      </properties>
    </profile>
  </profiles>
</project>
