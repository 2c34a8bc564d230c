"""Hadoop's HA clients and tools on three NameNodes, and Java's IPC client through SASL."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import junit, process
from harness.client import HA_ADMIN, SHELL, Client
from harness.java import HADOOP
from harness.process import frozen, killed

pytestmark = pytest.mark.ringfs_only
full = pytest.mark.full

FILES = 200
IMPATIENT = {
    "ipc.client.rpc-timeout.ms": 1000,
    "ipc.client.connect.timeout": 1000,
    "dfs.client.failover.sleep.base.millis": 50,
}
"""What docs/hadoop.md gives to shorten the wait for a frozen NameNode."""


@pytest.fixture(scope="module")
def trio(new_module_cluster):
    """Tests share it, so they leave every node running."""
    return new_module_cluster(namenodes=3)


@pytest.mark.parametrize(
    ("provider", "harm"),
    [
        pytest.param(None, killed, marks=full),
        (None, frozen),
        pytest.param("ConfiguredFailover", frozen, marks=full),
        pytest.param("ConfiguredFailover", killed, marks=full),
        pytest.param("RequestHedging", frozen, marks=full),
        ("RequestHedging", killed),
        pytest.param("ObserverRead", frozen, marks=full),
        pytest.param("ObserverRead", killed, marks=full),
    ],
)
def test_a_copy_outlives_the_leader(new_cluster, tmp_path, provider, harm):
    """With no provider, the client knows one follower and never retries."""
    (tmp_path / "files").mkdir()
    for number in range(FILES):
        (tmp_path / "files" / f"{number:03}").write_text(f"{number}\n")
    cluster = new_cluster(namenodes=3)
    members = cluster.namenodes()
    if provider:
        client = cluster.listed(members, provider, IMPATIENT if harm is frozen else {})
    else:
        client = Client(f"hdfs://{members[-1].address}", tmp_path / "client")
    with ThreadPoolExecutor() as pool:
        copy = pool.submit(client.dfs, "-put", str(tmp_path / "files"), "/")
        process.wait_until(lambda: copy.done() or cluster.report()["totals"]["files"] > 3, "files")
        with harm(members[0].pid):
            assert not copy.done(), copy.result()
            copy.result()
    assert client.dfs("-cat", "/files/*") == "".join(f"{n}\n" for n in range(FILES))


def test_a_member_without_a_quorum_sends_the_client_on(trio, tmp_path):
    alone, *others = members = trio.namenodes()
    client, log = trio.listed(members), tmp_path / "log"
    client.debug("io.retry.RetryInvocationHandler")
    with process.running(HADOOP.command(client.conf, SHELL, "-mkdir", "/on"), log) as mkdir:
        with frozen(*(member.pid for member in others)):
            process.wait_until(lambda: "StandbyException" in log.read_text(), "the refusal")
        with frozen(alone.pid):
            assert mkdir.wait(timeout=60) == 0


def bytes_sent(member):
    """On the connections that it has accepted and that are open, which the others' are."""
    sockets = process.run(["ss", "-tinH", "src", member.address]).stdout
    return sum(map(int, re.findall(r"bytes_sent:(\d+)", sockets)))


def test_followers_answer_observer_reads_themselves(trio):
    leader, follower, _ = members = trio.namenodes()
    client = trio.listed(members, "ObserverRead")
    junit.check(junit.run(trio, ["cases.Observers"], client=client), "cases.Observers")

    trio.native("mkdir", "-p", *(f"/observed/{number:0250}" for number in range(500)))
    client.debug("hdfs.server.namenode.ha.ObserverReadProxyProvider")
    before = bytes_sent(leader)
    done = client.java(HADOOP, SHELL, "-ls", "-C", *["/observed"] * 20)
    assert 0 < bytes_sent(leader) - before < len(done.stdout) / 5
    asked = re.findall(r"Invocation of getListing using \S*?([\d.]+:\d+) was succ", done.stderr)
    assert asked == [follower.address] * 20


def haadmin(client, *args, user=None, check=True):
    return client.java(HADOOP, HA_ADMIN, *args, user=user, check=check)


def test_haadmin_fails_over(trio):
    members = trio.namenodes()
    client = trio.listed(members, settings={"dfs.ha.fencing.methods": "shell(true)"})
    haadmin(client, "-failover", "a", "c")
    assert trio.namenodes()[0] == members[2]
    states = haadmin(client, "-getAllServiceState").stdout.split()[1::2]
    assert states == ["standby", "standby", "active"]


@full
def test_haadmin_moves_the_lead_and_checks_health(new_cluster):
    cluster = new_cluster(namenodes=3)
    a, b, c = members = cluster.namenodes()
    client = cluster.listed(members)
    refused = haadmin(client, "-transitionToStandby", "a", user="bob", check=False)
    assert (refused.returncode != 0, cluster.namenodes()[0]) == (True, a)
    haadmin(client, "-transitionToStandby", "a")
    assert cluster.namenodes()[0] != a
    haadmin(client, "-transitionToActive", "--forceactive", "a")
    assert haadmin(client, "-getServiceState", "a").stdout == "active\n"
    haadmin(client, "-transitionToObserver", "a")
    assert haadmin(client, "-getServiceState", "a").stdout == "observer\n"
    haadmin(client, "-checkHealth", "a")

    def is_unhealthy():
        return "Health check failed" in haadmin(client, "-checkHealth", "a", check=False).stderr

    with frozen(b.pid, c.pid):
        process.wait_until(is_unhealthy, "a member without a quorum to be unhealthy")


def test_dfsadmin_reaches_every_member_of_a_nameservice(trio):
    client = trio.listed(trio.namenodes()[::-1])
    assert "Live datanodes (1):" in client.dfsadmin("-report")
    assert client.dfsadmin("-saveNamespace").count("successful") == 3
    assert len(list(trio.folder.glob("data/namenode-*/**/checkpoint"))) == 3


@full
def test_safe_mode_is_one_for_all_members(trio):
    client = trio.listed(trio.namenodes()[::-1])
    assert client.dfsadmin("-safemode", "enter").count("Safe mode is ON") == 3
    assert client.dfsadmin("-safemode", "get").count("Safe mode is ON") == 3
    assert client.dfsadmin("-safemode", "leave").count("Safe mode is OFF") == 3
    assert client.dfsadmin("-refreshUserToGroupsMappings").count("successful") == 3


def test_a_client_with_a_token_asks_for_sasl_and_goes_on_without(cluster, tmp_path):
    def field(tag, value):
        return bytes([tag << 3 | 2, len(value)]) + value

    token = b"".join(field(tag, b"other") for tag in range(1, 5))
    credentials = field(1, field(1, b"other") + field(2, token))
    (tmp_path / "tokens").write_bytes(b"HDTS\x01" + bytes([len(credentials)]) + credentials)
    client = Client(cluster.url, tmp_path, {"hadoop.token.files": tmp_path / "tokens"})
    client.debug("security.SaslRpcClient")
    done = client.java(HADOOP, SHELL, "-ls", "-d", "-C", "/")
    assert (done.stdout, "NEGOTIATE" in done.stderr) == ("/\n", True)
