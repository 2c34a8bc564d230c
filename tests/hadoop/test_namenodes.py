"""Java's IPC client: through the loss of the leading NameNode, and through SASL."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import process
from harness.client import SHELL, Client
from harness.java import HADOOP
from harness.ringfs import Ringfs

pytestmark = pytest.mark.ringfs_only

FILES = 200
PROVIDER = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"


class ThreeNameNodes(Ringfs):
    namenode_count = 3


def one_follower(addresses):
    return f"hdfs://{addresses[-1]}", {}


def a_list(addresses):
    settings = {
        "dfs.nameservices": "ringfs",
        "dfs.ha.namenodes.ringfs": "a,b,c",
        "dfs.client.failover.proxy.provider.ringfs": PROVIDER,
        # The leader is dialled first.
        "dfs.client.failover.random.order": "false",
    }
    for name, address in zip("abc", addresses, strict=True):
        settings[f"dfs.namenode.rpc-address.ringfs.{name}"] = address
    return "hdfs://ringfs", settings


@pytest.mark.parametrize(
    ("configure", "harm"),
    [
        (one_follower, signal.SIGKILL),
        (one_follower, signal.SIGSTOP),
        pytest.param(a_list, signal.SIGKILL, marks=pytest.mark.full),
    ],
    ids=["killed", "frozen", "listed"],
)
def test_a_copy_outlives_the_leader(tmp_path, configure, harm):
    (tmp_path / "files").mkdir()
    for number in range(FILES):
        (tmp_path / "files" / f"{number:03}").write_text(f"{number}\n")
    with ThreeNameNodes(tmp_path / "cluster") as cluster, ThreadPoolExecutor() as pool:

        def report():
            return json.loads(cluster.native("admin", "report", "--json"))

        before = report()
        members = sorted(before["namenodes"], key=lambda member: not member["is_leader"])
        url, settings = configure([member["address"] for member in members])
        client = Client(url, tmp_path / "client", settings)
        copy = pool.submit(client.dfs, "-put", str(tmp_path / "files"), "/")
        process.wait_until(lambda: copy.done() or report()["totals"]["files"] > 3, "the copy")
        os.kill(before["pid"], harm)
        try:
            assert not copy.done(), copy.result()
            copy.result()
            assert client.dfs("-cat", "/files/*") == "".join(f"{n}\n" for n in range(FILES))
        finally:
            if harm == signal.SIGSTOP:
                os.kill(before["pid"], signal.SIGCONT)


def test_a_client_with_a_token_asks_for_sasl_and_goes_on_without(cluster, tmp_path):
    def field(tag, value):
        return bytes([tag << 3 | 2, len(value)]) + value

    token = b"".join(field(tag, b"other") for tag in range(1, 5))
    credentials = field(1, field(1, b"other") + field(2, token))
    (tmp_path / "tokens").write_bytes(b"HDTS\x01" + bytes([len(credentials)]) + credentials)
    client = Client(cluster.url, tmp_path, {"hadoop.token.files": tmp_path / "tokens"})
    with (client.conf / "log4j.properties").open("a") as log:
        log.write("\nlog4j.logger.org.apache.hadoop.security.SaslRpcClient=DEBUG\n")
    done = client.java(HADOOP, SHELL, "-ls", "-d", "-C", "/")
    assert (done.stdout, "NEGOTIATE" in done.stderr) == ("/\n", True)
