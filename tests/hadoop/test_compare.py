"""`dfsperf compare`, too small to measure anything."""

import json
import shutil

import pytest

from harness import process, ringfs

pytestmark = [pytest.mark.full, pytest.mark.ringfs_only]

TINY = "--size 8MiB --hot-size 1MiB --files 100 --duration 100ms --streams 4 --heap 256MiB"
COLUMNS = ("hdfs", "ringfs_java", "ringfs_native")


@pytest.fixture
def compare(tmp_path):
    """Gives the rows that a comparison prints, after checking them against those that it stores."""
    dfsperf = shutil.copy(ringfs.build("ringfs-perf"), tmp_path)
    shutil.copy(ringfs.binary(), tmp_path / "ringfs")
    work = tmp_path / "work"
    work.mkdir()

    def run(options, files):
        line = f"compare --peer hdfs --json --out ../results --warm-ups 1 {TINY} {options}"
        output = process.run([dfsperf, *line.split()], cwd=work).stdout
        rows = [json.loads(row) for row in output.splitlines()]
        stored = [json.loads((tmp_path / "results" / f"{file}.json").read_text()) for file in files]
        assert [row for result in stored for row in result["rows"]] == rows
        assert not list(work.iterdir())
        for row in rows:
            assert min(row["java_over_hdfs"], row["native_over_hdfs"]) > 0
            for column in COLUMNS:
                assert (row[column]["row"], row[column]["unit"]) == (row["row"], row["unit"])
                assert min(row[column]["rate"], row[column]["latency_us"]["p99"]) > 0
        return rows

    return run


def test_every_row_has_three_columns(compare):
    workloads = ["write", "read", "randread", "smallfiles", "meta", "list", "hsync"]
    rows = compare("--rounds 1 --host-tcp", [f"hdfs-{name}" for name in workloads])
    assert " ".join(row["row"] for row in rows) == (
        "write read-cold read-hot randread-cold randread-hot small-write small-read "
        "create stat open rename delete list hsync"
    )


def test_one_row_with_replicas_in_its_own_network(compare):
    probe = "unshare --map-root-user --net ip link set lo up"
    if process.run(["sh", "-c", probe], check=False).returncode != 0:
        pytest.skip("this machine gives no network namespace")
    (row,) = compare("read-cold --rounds 2 --replication 2", ["hdfs-read-2-replicas"])
    assert row["row"] == "read-cold"
    assert [len(row[column]["rounds"]) for column in COLUMNS] == [2, 2, 2]
