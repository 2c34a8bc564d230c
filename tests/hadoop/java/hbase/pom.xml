<?xml version="1.0" encoding="UTF-8"?>
<!-- HBase's servers and client, with the Hadoop client that they come with. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringfs.tests</groupId>
  <artifactId>hbase</artifactId>
  <version>0</version>

  <properties>
    <hbase.version>2.6.4-hadoop3</hbase.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.hbase</groupId>
      <artifactId>hbase-server</artifactId>
      <version>${hbase.version}</version>
    </dependency>
  </dependencies>
</project>
