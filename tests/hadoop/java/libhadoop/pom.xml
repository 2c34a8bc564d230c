<?xml version="1.0" encoding="UTF-8"?>
<!-- Trino's build of Hadoop, for the libhadoop.so inside it. Apache's jars have none. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringfs.tests</groupId>
  <artifactId>libhadoop</artifactId>
  <version>0</version>

  <dependencies>
    <dependency>
      <groupId>io.trino.hadoop</groupId>
      <artifactId>hadoop-apache</artifactId>
      <version>3.3.5-3</version>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
