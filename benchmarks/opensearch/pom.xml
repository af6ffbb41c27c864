<?xml version="1.0" encoding="UTF-8"?>
<!-- The Random Cut Forest library that OpenSearch's anomaly-detection plugin depends on. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>stream-ad</groupId>
  <artifactId>opensearch-detector</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>software.amazon.randomcutforest</groupId>
      <artifactId>randomcutforest-parkservices</artifactId>
      <version>4.4.0</version>
      <exclusions>
        <!-- Only its own tests use this, and it is not published. -->
        <exclusion>
          <groupId>software.amazon.randomcutforest</groupId>
          <artifactId>randomcutforest-testutils</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
