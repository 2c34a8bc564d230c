"""`hdfs dfs` and `hdfs dfsadmin`."""

import re

import pytest

from harness.client import ADMIN, SHELL, Client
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
