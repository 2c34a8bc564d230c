"""`dfsperf compare`, too small to measure anything."""

import json
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import process, ringfs, seaweedfs
from harness.cache import CACHE

pytestmark = [pytest.mark.full, pytest.mark.ringfs_only]

TINY = "--size 8MiB --hot-size 1MiB --files 100 --duration 100ms --heap 256MiB --warm-ups 1"
COLUMNS = ("hdfs", "ringfs_java", "ringfs_native")
WORKLOADS = ["write", "read", "randread", "smallfiles", "meta", "list", "hsync"]
ROWS = (
    "write read-cold read-hot randread-cold randread-hot small-write small-read "
    "create stat open rename delete list hsync"
)


@pytest.fixture
def dfsperf(tmp_path):
    shutil.copy(ringfs.binary(), tmp_path / "ringfs")
    return shutil.copy(ringfs.build("ringfs-perf"), tmp_path)


@pytest.fixture
def compare(dfsperf, tmp_path):
    """Gives the rows that a comparison prints, after checking them against those that it stores."""

    def run(options, files):
        command = [dfsperf, "compare", "--json", "--out", tmp_path, *f"{TINY} {options}".split()]
        # HDFS takes no socket under /tmp.
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            output = process.run(command, cwd=Path(work)).stdout
            assert not list(Path(work).iterdir())
        rows = [json.loads(row) for row in output.splitlines()]
        stored = [json.loads((tmp_path / f"hdfs-{file}.json").read_text()) for file in files]
        assert [row for result in stored for row in result["rows"]] == rows
        for row in rows:
            assert min(row["java_over_hdfs"], row["native_over_hdfs"]) > 0
            assert all(has_measured(row, column) for column in COLUMNS)
        return rows

    return run


def has_measured(row, name):
    column = row[name]
    if column is not None:
        assert (column["row"], column["unit"]) == (row["row"], row["unit"])
        assert min(column["rate"], column["latency_us"]["p99"], column["server_cpu_s"]) > 0
    return column is not None


def names(rows):
    return " ".join(row["row"] for row in rows)


def test_every_row_has_its_columns_its_targets_and_its_bars(compare, dfsperf, tmp_path):
    options = f"{' '.join(WORKLOADS)} --peer hdfs-as-shipped --rounds 1 --host-tcp"
    rows = compare(options, WORKLOADS)
    assert names(rows) == ROWS
    assert names(row for row in rows if has_measured(row, "hdfs_as_shipped")) == "write small-write"
    for row in rows:
        measures = {"list": {"rate"}, "hsync": {"rate", "p99", "server_cpu"}}
        expected = measures.get(row["row"], {"rate", "server_cpu"})
        assert {target["measure"] for target in row["targets"]} == expected

    process.run([dfsperf, "chart", "--out", tmp_path])
    texts = [element.text for element in ElementTree.parse(tmp_path / "ratios.svg").iter()]
    assert [text for text in texts if text in ROWS.split()] == ROWS.split()


def test_local_rows_with_all_streams_and_with_one(compare):
    rows = compare("local --also-one-stream --rounds 1", ["local", "local-1-stream"])
    assert names(rows) == "read-local randread-local read-local randread-local"
    for column in (*COLUMNS, "hdfs_unchecked"):
        assert [row[column]["streams"] for row in rows] == [4, 32, 1, 1]


def test_reads_that_stay_on_the_network_fail_the_local_rows(compare):
    # Blocks of 128 KiB are too small for ringfs to share.
    with pytest.raises(process.HarnessError, match="ringfs, Java: reads still take the network"):
        compare("local --streams 8", [])


@pytest.mark.skipif(not seaweedfs.is_at_hand(), reason="there is neither weed nor micromamba")
def test_seaweedfs_has_every_row_over_tcp(compare):
    options = f"{' '.join(WORKLOADS)} --peer seaweedfs --rounds 1 --host-tcp --streams 2"
    rows = compare(f"{options} --replication 2", [f"{it}-2-replicas-2-streams" for it in WORKLOADS])
    assert names(row for row in rows if has_measured(row, "seaweedfs")) == ROWS


def test_one_row_with_replicas_in_its_own_network(compare):
    probe = "unshare --map-root-user --net ip link set lo up"
    if process.run(["sh", "-c", probe], check=False).returncode != 0:
        pytest.skip("this machine gives no network namespace")
    (row,) = compare("read-cold --rounds 2 --replication 2", ["read-2-replicas"])
    assert row["row"] == "read-cold"
    assert [len(row[column]["rounds"]) for column in COLUMNS] == [2, 2, 2]
