"""HBase, killed during writes, replays its WAL. The program is in java/hbase."""

import os
import shutil
import signal

import pytest

from harness import process
from harness.java import Project, write_conf

HBASE = Project("hbase")
WRITERS = 4
ROWS_BEFORE_A_KILL = 3000

OPENED = ["java.io", "java.lang", "java.lang.reflect", "java.nio", "java.util"]
OPENED += ["java.util.concurrent", "jdk.internal.misc", "jdk.internal.ref", "sun.nio.ch"]
JVM = [
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED),
    "-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true",
]

SETTINGS = {
    "hbase.master.hostname": "localhost",
    "hbase.master.info.port": -1,
    "hbase.master.ipc.address": "127.0.0.1",
    "hbase.master.port": 0,
    "hbase.regionserver.info.port": -1,
    "hbase.regionserver.ipc.address": "127.0.0.1",
    "hbase.regionserver.port": 0,
    "hbase.unsafe.regionserver.hostname": "localhost",
    "hbase.zookeeper.property.clientPortAddress": "127.0.0.1",
    "hbase.zookeeper.quorum": "127.0.0.1",
    "hbase.master.wait.on.regionservers.maxtostart": 1,
    "hbase.master.wait.on.regionservers.mintostart": 1,
    # The WAL rolls every MiB, and no count of files makes HBase flush its rows.
    "hbase.regionserver.hlog.blocksize": 2 << 20,
    "hbase.regionserver.maxlogs": 10_000,
}

pytestmark = pytest.mark.full


class HBase:
    """The lives of one HBase. Each must find every row that the earlier ones acknowledged."""

    def __init__(self, cluster, folder, wal):
        self.folder = folder
        self.lives = 0
        self.acked = set()
        own = {
            "fs.defaultFS": cluster.url,
            "hadoop.tmp.dir": folder,
            "hbase.rootdir": f"{cluster.url}/hbase",
            "hbase.tmp.dir": folder,
            "hbase.wal.provider": wal,
        }
        conf = folder / "conf"
        write_conf(conf, SETTINGS | own)
        shutil.copy(conf / "core-site.xml", conf / "hbase-site.xml")

    def write_until_killed(self, midway=lambda: None):
        life, command = self._next_life(WRITERS)
        hbase = process.spawn(command, life / "log")

        def wait_for(rows):
            def has_written():
                assert hbase.poll() is None, "HBase has ended"
                return len(lines(life / "acked")) >= rows

            process.wait_until(has_written, f"{rows} rows", timeout_s=300)

        try:
            wait_for(ROWS_BEFORE_A_KILL // 2)
            midway()
            wait_for(len(lines(life / "acked")) + ROWS_BEFORE_A_KILL // 2)
        finally:
            hbase.kill()
            hbase.wait()
            print(process.tail(life / "log"))
        self._check(life)

    def restart(self):
        life, command = self._next_life(writers=0)
        process.run(command)
        self._check(life)

    def _next_life(self, writers):
        self.lives += 1
        life = self.folder / f"life{self.lives}"
        life.mkdir()
        (life / "acked").touch()
        return life, HBASE.command(self.folder / "conf", "Rows", str(life), str(writers), jvm=JVM)

    def _check(self, life):
        found = lines(life / "found")
        assert self.acked - found == set()
        # A row that was in flight at the kill may be there. Once it is read, it has to stay.
        assert len(found - self.acked) <= WRITERS
        self.acked = found | lines(life / "acked")


def lines(file):
    return set(file.read_text().split("\n")[:-1])


# `asyncfs` writes to each DataNode by itself, and `filesystem` through Hadoop's pipeline.
@pytest.mark.parametrize(("wal", "datanodes"), [("asyncfs", 1), ("asyncfs", 3), ("filesystem", 3)])
def test_every_acknowledged_row_survives_sigkill(new_cluster, tmp_path, wal, datanodes):
    cluster = new_cluster(datanodes)
    hbase = HBase(cluster, tmp_path, wal)
    hbase.write_until_killed()
    assert cluster.client.dfs("-ls", "/hbase/data/default/rows/*/f") == "", "only the WAL has rows"
    hbase.write_until_killed()
    hbase.restart()


@pytest.mark.ringfs_only
@pytest.mark.parametrize("wal", ["asyncfs", "filesystem"])
def test_the_rows_also_survive_the_death_of_one_of_three_datanodes(new_cluster, tmp_path, wal):
    cluster = new_cluster(datanodes=3)
    hbase = HBase(cluster, tmp_path, wal)
    hbase.write_until_killed(midway=lambda: os.kill(cluster.datanodes()[0].pid, signal.SIGKILL))
    hbase.restart()
