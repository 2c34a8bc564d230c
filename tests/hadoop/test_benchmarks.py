"""Hadoop's own benchmarks run, and do all their work. No test looks at their speed."""

import re

import pytest

from harness import mapreduce
from harness.java import HADOOP

DFSIO = "org.apache.hadoop.fs.TestDFSIO"
THROUGHPUT = "org.apache.hadoop.hdfs.server.namenode.NNThroughputBenchmark"
FILES = 3
FILE_MIB = 8
OPERATIONS = 200

pytestmark = pytest.mark.full


def test_dfsio(cluster):
    def run(*mode, mib=FILE_MIB):
        sizes = ["-nrFiles", str(FILES), "-size", f"{mib}MB"]
        log = mapreduce.run(cluster.client, DFSIO, f"-Ddfs.blocksize={3 << 20}", *mode, *sizes)
        return float(re.search(r"Total MBytes processed: ([\d.]+)", log)[1])

    def stored_mib():
        return int(cluster.client.dfs("-count", "/benchmarks/TestDFSIO/io_data").split()[2]) >> 20

    assert run("-write") == stored_mib() == FILES * FILE_MIB
    assert run("-append") == FILES * FILE_MIB
    assert run("-read", mib=2 * FILE_MIB) == stored_mib() == 2 * FILES * FILE_MIB
    for order in ("-random", "-backward", "-skip"):
        assert run("-read", order) > 0
    assert run("-truncate", mib=1) == FILES * (2 * FILE_MIB - 1)
    assert stored_mib() == FILES


# Its other operations, blockReport and replication, pose as DataNodes of Apache HDFS.
@pytest.mark.parametrize(
    ("operation", "options", "files_left"),
    [
        ("create", ["-close"], OPERATIONS),
        ("create", [], OPERATIONS),
        ("mkdirs", [], 0),
        ("open", [], OPERATIONS),
        ("fileStatus", [], OPERATIONS),
        ("append", [], OPERATIONS),
        ("rename", [], OPERATIONS),
        ("delete", [], 0),
    ],
)
def test_namenode_throughput(new_cluster, operation, options, files_left):
    client = new_cluster().client

    def run(*args):
        jvm = ["-Dhadoop.log.level=INFO"]
        return client.java(HADOOP, THROUGHPUT, "-fs", client.url, "-op", *args, jvm=jvm).stderr

    count = ["-dirs" if operation == "mkdirs" else "-files", str(OPERATIONS)]
    log = run(operation, "-threads", "4", *count, *options, "-keepResults")
    assert f"# operations: {OPERATIONS}\n" in log
    # A thread that fails only logs it.
    assert "Exception" not in log
    assert int(client.dfs("-count", "/nnThroughputBenchmark").split()[1]) == files_left
    run("clean")
    assert client.dfs("-ls", "/") == ""
