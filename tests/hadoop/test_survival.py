"""Programs that run while nodes, or they themselves, are killed."""

import hashlib
import json
import os
import re
import signal
from collections import Counter
from contextlib import contextmanager

import pytest

from harness import process, programs
from harness.client import Client
from harness.java import HADOOP
from harness.junit import CHECKS

pytestmark = pytest.mark.ringfs_only

RECEIPTS = 200_000
DEBUG_ADMIN = "org.apache.hadoop.hdfs.tools.DebugAdmin"


class SyncedLog:
    """java/checks/programs/SyncedLog.java, which writes `/log`."""

    def __init__(self, child, output):
        self.child, self.output = child, output

    def progress(self):
        """How many lines are synced, and the DataNode that took the last."""
        found = re.findall(r"^synced (\d+) (.*)\n", self.output.read_text(), re.M)
        return (int(found[-1][0]), found[-1][1]) if found else (0, "")

    def await_more(self, lines):
        goal = self.progress()[0] + lines
        process.wait_until(lambda: self.child.poll() or self.progress()[0] >= goal, "the writer")
        assert self.child.poll() is None


@contextmanager
def synced_log(client, folder):
    command = CHECKS.command(client.conf, "programs.SyncedLog", "/log")
    with process.running(command, folder / "writer.log") as child:
        yield SyncedLog(child, folder / "writer.log")


def log_text(lines):
    return "".join(f"{number} " * 100 + "\n" for number in range(lines))


def assert_holds(cluster, client, paths, expected):
    """Compares every byte, through both protocols. pytest would take minutes over a diff."""
    for found in (client.dfs("-cat", *paths), "".join(cluster.native("cat", it) for it in paths)):
        assert (len(found), found == expected) == (len(expected), True)


@pytest.mark.parametrize(
    ("datanodes", "is_listed"),
    [(3, True), *(pytest.param(*it, marks=pytest.mark.full) for it in [(4, True), (3, False)])],
    ids=["no-spare", "spare", "one-follower"],
)
def test_spark_and_a_writer_outlive_the_leader_and_a_datanode(
    new_cluster, tmp_path, datanodes, is_listed
):
    cluster = new_cluster(datanodes, namenodes=3)
    members = cluster.namenodes()
    follower = f"hdfs://{members[1].address}"
    client = cluster.listed(members) if is_listed else Client(follower, tmp_path / "client")
    job = [*programs.python("spark"), client.url, "interrupted", "/job"]
    env, output = programs.spark_env(client.conf, tmp_path), tmp_path / "spark.log"

    def is_halfway():
        if len(list(tmp_path.glob("halfway-*"))) < 2:
            return False
        report = cluster.report()
        return report["open_files"] == report["blocks"] == 2

    with process.running(job, output, env=env) as spark:
        process.wait_until(lambda: spark.poll() or is_halfway(), "Spark's tasks", timeout_s=300)
        with synced_log(client, tmp_path) as writer:
            writer.await_more(50)
            [victim] = (it for it in cluster.datanodes() if it.address == writer.progress()[1])
            assert (spark.poll(), cluster.report()["open_files"]) == (None, 3)
            leader = cluster.namenodes()[0]
            os.kill(leader.pid, signal.SIGKILL)
            os.kill(victim.pid, signal.SIGKILL)
            (tmp_path / "go").touch()
            writer.await_more(400)
            assert spark.wait(timeout=300) == 0
            (tmp_path / "stop").touch()
            assert writer.child.wait(timeout=60) == 0

    # Of four DataNodes, a pipeline may lack the victim.
    for log in (output, writer.output) if datanodes == 3 else ():
        assert re.search(f"{victim.address}.* is bad|Excluding.*{victim.address}", log.read_text())
    assert cluster.namenodes()[0] != leader
    receipts = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(RECEIPTS)]
    sums: Counter[str] = Counter()
    for number, receipt in enumerate(receipts):
        sums[receipt[0]] += number
    assert json.loads(re.findall(r"^\{.*", output.read_text(), re.M)[-1]) == sums
    text = "".join(f"{number},{receipt}\n" for number, receipt in enumerate(receipts))
    paths = ["/job/text/part-00000", "/job/text/part-00001", "/log"]
    assert_holds(cluster, client, paths, text + log_text(writer.progress()[0]))


@pytest.mark.parametrize(
    "with_nodes", [False, pytest.param(True, marks=pytest.mark.full)], ids=["alone", "with-nodes"]
)
def test_the_lease_of_a_killed_writer_is_recovered_with_every_synced_byte(
    new_cluster, tmp_path, with_nodes
):
    cluster = new_cluster(datanodes=3, namenodes=3)
    members = cluster.namenodes()
    client = cluster.listed(members)
    with synced_log(client, tmp_path) as writer:
        writer.await_more(250)
    for node in (members[0], cluster.datanodes()[0]) if with_nodes else ():
        os.kill(node.pid, signal.SIGKILL)
    client.java(HADOOP, DEBUG_ADMIN, "recoverLease", "-path", "/log", "-retries", "10")
    assert cluster.report()["open_files"] == 0
    length, (lines, _) = cluster.report()["totals"]["bytes"], writer.progress()
    assert length >= len(log_text(lines))
    assert_holds(cluster, client, ["/log"], log_text(lines + 1)[:length])
