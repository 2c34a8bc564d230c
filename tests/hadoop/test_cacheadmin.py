"""`hdfs cacheadmin`, and the cases in java/checks/cases/Caching.java."""

import re

import pytest

from harness import junit, process
from harness.java import HADOOP

pytestmark = pytest.mark.ringfs_only

CACHE_ADMIN = "org.apache.hadoop.hdfs.tools.CacheAdmin"


@pytest.fixture(scope="module")
def two_datanodes(new_module_cluster):
    return new_module_cluster(datanodes=2)


def test_the_tool_manages_pools_and_directives(two_datanodes):
    def admin(line, succeeds=True):
        done = two_datanodes.client.java(HADOOP, CACHE_ADMIN, *line.split(), check=False)
        assert (done.returncode == 0) == succeeds, done.stderr
        return re.sub(r" +", " ", done.stdout if succeeds else done.stderr)

    two_datanodes.native("put", "-", "/tool", stdin="x" * 1000)
    admin("-addPool p -owner ann -group staff -mode 0750 -limit 2500")
    assert "directive 1" in admin("-addDirective -path /tool -pool p -replication 2")
    refusal = admin("-addDirective -path /tool -pool p", succeeds=False)
    assert "would exceed pool p's remaining capacity of 500 bytes" in refusal
    process.wait_until(lambda: " cached " in two_datanodes.native("cache", "list"), "caching")
    assert "1 p 2 never /tool 2000 2000 1 1" in admin("-listDirectives -stats")
    admin("-modifyPool p -limit unlimited -maxTtl 4h")
    admin("-modifyDirective -id 1 -ttl 1h")
    pool = "p ann staff rwxr-x--- unlimited 000:04:00:00.000 1 2000 2000 0 1 1"
    assert pool in admin("-listPools -stats")
    assert "Removed cache directive 1" in admin("-removeDirectives -path /tool")
    admin("-removePool p")


def test_the_client_library(new_cluster):
    junit.check(junit.run(new_cluster(datanodes=2), ["cases.Caching"]), "cases.Caching")
