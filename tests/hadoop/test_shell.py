"""`hdfs dfs`, `hdfs dfsadmin` and `hdfs fsck`."""

import os
import re
import signal

import pytest

from harness import process
from harness.client import ADMIN, FSCK, SHELL, Client
from harness.java import HADOOP


def fails(client, *args, user=None):
    """What a command says when it fails."""
    done = client.java(HADOOP, SHELL, *args, user=user, check=False)
    assert done.returncode == 1, done.stderr
    return done.stderr


def test_a_tree_makes_a_round_trip(cluster, tmp_path):
    files = {"empty": b"", "sub/é b": b"text\n", "sub/blocks": bytes(range(251)) * 1000}
    for name, data in files.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_bytes(data)
    dfs = cluster.client.dfs
    dfs("-Ddfs.blocksize=65536", "-put", "-p", str(tmp_path / "tree"), "/round-trip")
    dfs("-cp", "-ptopax", "/round-trip", "/round-trip-copy")
    dfs("-get", "/round-trip-copy", str(tmp_path / "copy"))
    assert {name: (tmp_path / "copy" / name).read_bytes() for name in files} == files
    assert dfs("-count", "-q", "/round-trip").split() == (
        ["none", "inf", "none", "inf", "2", "3", "251005", "/round-trip"]
    )


@pytest.mark.full
def test_a_file_is_changed_in_place(cluster):
    dfs = cluster.client.dfs
    dfs("-appendToFile", "-", "/changed", stdin="one two")
    dfs("-truncate", "-w", "4", "/changed")
    dfs("-appendToFile", "-", "/changed", stdin="three")
    dfs("-chmod", "640", "/changed")
    dfs("-chown", "alice:staff", "/changed")
    dfs("-setrep", "2", "/changed")
    dfs("-mv", "/changed", "/moved")
    assert dfs("-tail", "/moved") == "one three"
    assert re.fullmatch(r"-rw-r----- +2 alice staff +9 \S+ \S+ /moved\n", dfs("-ls", "/moved"))
    assert "Permission denied: user=bob" in fails(cluster.client, "-cat", "/moved", user="bob")
    assert "No such file or directory" in fails(cluster.client, "-ls", "/changed")


def test_the_trash_keeps_a_file_until_it_is_emptied(cluster, tmp_path):
    dfs = Client(cluster.url, tmp_path, {"fs.trash.interval": 60}).dfs
    dfs("-mkdir", "-p", "/user/carol")
    dfs("-chown", "carol", "/user/carol")
    dfs("-put", "-", "note", user="carol", stdin="keep me")
    dfs("-rm", "note", user="carol")
    assert dfs("-cat", ".Trash/Current/user/carol/note", user="carol") == "keep me"
    dfs("-expunge", "-immediate", user="carol")
    assert dfs("-ls", "-R", "-C", "/user/carol") == "/user/carol/.Trash\n"


def test_the_report_names_every_datanode(new_cluster):
    cluster = new_cluster(datanodes=2)
    report = cluster.client.dfsadmin("-report")
    assert "Live datanodes (2):" in report
    assert "Dead datanodes" not in report
    assert "Missing blocks: 0" in report
    names = re.findall(r"^Name: (\S+)", report, re.M)
    assert sorted(names) == sorted(node.address for node in cluster.datanodes())
    total, *each = map(int, re.findall(r"^Configured Capacity: (\d+)", report, re.M))
    assert total == sum(each) > 0


def duties(cluster):
    """What `dfsadmin -report` says of each node that is not in service, and the lists of such."""
    report = cluster.client.dfsadmin("-report")
    states = re.findall(r"^Name: (\S+).*?^Decommission Status : ([^\n]*)", report, re.M | re.S)
    lists = re.findall(r"^(.*) datanodes \(1\):", report, re.M)
    return {node: state for node, state in states if state != "Normal"}, lists


@pytest.mark.ringfs_only
def test_the_report_shows_drain_and_maintenance(new_cluster):
    cluster = new_cluster(datanodes=3)
    node = cluster.datanodes()[0].address
    cluster.native("put", "-", "/file", stdin="three replicas")
    cluster.native("admin", "maintenance", node, "--for", "1h")
    assert duties(cluster) == ({node: "In maintenance"}, ["In maintenance"])
    cluster.native("admin", "maintenance", node, "--end")
    cluster.native("admin", "drain", node, "--no-wait")
    assert duties(cluster) == ({node: "Decommission in progress"}, ["Decommissioning"])
    cluster.native("setrep", "2", "/file")
    cluster.native("admin", "drain", node)
    assert duties(cluster) == ({node: "Decommissioned"}, [])


@pytest.mark.full
@pytest.mark.ringfs_only
def test_a_node_with_the_only_copy_stays_entering_maintenance(new_cluster):
    cluster = new_cluster()
    node = cluster.datanodes()[0].address
    cluster.native("put", "-", "/file", stdin="one replica")
    cluster.native("admin", "maintenance", node, "--for", "1h", "--no-wait")
    assert duties(cluster) == ({node: "Entering maintenance"}, ["Live", "Entering maintenance"])


@pytest.mark.full
def test_setrep_waits_for_more_replicas_and_for_fewer(new_cluster):
    dfs, text = new_cluster(datanodes=3).client.dfs, "line\n" * 50_000
    dfs("-Ddfs.replication=1", "-Ddfs.blocksize=65536", "-put", "-", "/file", stdin=text)
    for replication in "32":
        assert dfs("-setrep", "-w", replication, "/file").endswith(" done\n")
    assert dfs("-cat", "/file") == text


def fsck(client, *args, user=None):
    done = client.java(HADOOP, FSCK, *args, user=user, check=False)
    return done.returncode, done.stdout


@pytest.mark.ringfs_only
def test_fsck_finds_a_tree_healthy_through_a_nameservice(new_cluster):
    cluster = new_cluster(namenodes=3)
    cluster.native("put", "-", "/é file", stdin="bytes")
    client = cluster.listed(cluster.namenodes()[::-1])
    status, text = fsck(client, "/", "-files", "-blocks", "-locations")
    assert (status, text.splitlines()[-1]) == (0, "The filesystem under path '/' is HEALTHY")
    assert "/é file 5 bytes" in text
    assert cluster.datanodes()[0].address in text


@pytest.mark.full
@pytest.mark.ringfs_only
def test_fsck_takes_its_options_and_refuses_what_it_must(cluster):
    client, node = cluster.client, cluster.datanodes()[0].address
    cluster.native("mkdir", "/fsck")
    cluster.native("put", "-", "/fsck/file", stdin="bytes")
    cluster.native("chmod", "700", "/fsck")
    for option, words in [("-racks", f"/{node}]"), ("-replicaDetails", "(LIVE)")]:
        status, text = fsck(client, "/fsck", "-openforwrite", "-files", "-blocks", option)
        assert (status, words in text) == (0, True), text
    for (status, text), cause in [
        (fsck(client, "/fsck", "-move"), "ringfs does not serve fsck -move"),
        (fsck(client, "-blockId", "blk_1"), "ringfs does not serve fsck -blockId"),
        (fsck(client, "/fsck", user="bob"), "Permission denied"),
    ]:
        assert (status, cause in text, text.split()[-1]) == (255, True, "FAILED"), text


@pytest.mark.full
@pytest.mark.ringfs_only
def test_fsck_names_the_files_that_have_lost_blocks(new_cluster):
    cluster = new_cluster()
    cluster.native("put", "-", "/lost", stdin="bytes")
    os.kill(cluster.datanodes()[0].pid, signal.SIGKILL)
    process.wait_until(lambda: cluster.report()["missing_blocks"], "the block to be missed")
    status, text = fsck(cluster.client, "/")
    assert (status, text.splitlines()[-1]) == (1, "The filesystem under path '/' is CORRUPT")
    status, text = fsck(cluster.client, "/", "-list-corruptfileblocks")
    assert status != 0
    assert re.search(r"^blk_\d+\t/lost\n.* has 1 CORRUPT", text, re.M), text


@pytest.mark.full
def test_safe_mode_refuses_changes(new_cluster):
    client = new_cluster().client
    refused = client.java(HADOOP, ADMIN, "-safemode", "enter", user="bob", check=False)
    assert refused.returncode != 0
    assert "superuser" in refused.stderr.lower()
    assert client.dfsadmin("-safemode", "enter") == "Safe mode is ON\n"
    assert "safe mode" in fails(client, "-mkdir", "/new")
    assert client.dfsadmin("-safemode", "leave") == "Safe mode is OFF\n"
    client.dfs("-mkdir", "/new")


@pytest.mark.ringfs_only
def test_each_protocol_reads_and_continues_the_files_of_the_other(cluster):
    first, second, third = ("".join(f"{word} {n}\n" for n in range(20_000)) for word in "abc")
    cluster.client.dfs("-Ddfs.blocksize=65536", "-put", "-", "/both", stdin=first)
    cluster.native("append", "-", "/both", stdin=second)
    cluster.client.dfs("-appendToFile", "-", "/both", stdin=third)
    assert cluster.client.dfs("-cat", "/both") == first + second + third
    assert cluster.native("cat", "/both") == first + second + third
    composite = cluster.client.dfs(
        "-Ddfs.checksum.combine.mode=COMPOSITE_CRC", "-checksum", "/both"
    )
    assert composite.split()[-1] in cluster.native("checksum", "/both")
