"""Fetches Hadoop, runs ringfs or Apache HDFS on loopback, and runs Java programs against either."""
