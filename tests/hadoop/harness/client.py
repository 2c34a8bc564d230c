"""Hadoop's stock Java client, pointed at one cluster."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import process
from harness.java import HADOOP, Project, write_conf

SHELL = "org.apache.hadoop.fs.FsShell"
ADMIN = "org.apache.hadoop.hdfs.tools.DFSAdmin"
HA_ADMIN = "org.apache.hadoop.hdfs.tools.DFSHAAdmin"
FSCK = "org.apache.hadoop.hdfs.tools.DFSck"


class Client:
    """Runs Java programs whose `fs.defaultFS` is `url`. `conf` is their HADOOP_CONF_DIR."""

    def __init__(self, url: str, folder: Path, settings: Mapping[str, object] | None = None):
        self.url = url
        self.folder = folder
        self.conf = folder / "conf"
        own = {"fs.defaultFS": url, "hadoop.tmp.dir": folder / "tmp"}
        write_conf(self.conf, {**own, **(settings or {})})

    def debug(self, logger: str) -> None:
        """Has a class of Hadoop's log all that it does."""
        with (self.conf / "log4j.properties").open("a") as log:
            log.write(f"\nlog4j.logger.org.apache.hadoop.{logger}=DEBUG\n")

    def java(
        self,
        project: Project,
        main: str,
        *args: str,
        jvm: Sequence[str] = (),
        user: str | None = None,
        stdin: str = "",
        check: bool = True,
        timeout_s: float = 900,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a class to its end. Without `user` it is the superuser."""
        command = project.command(self.conf, main, *args, jvm=jvm)
        env = {"LC_ALL": "C.UTF-8"} | ({"HADOOP_USER_NAME": user} if user else {})
        return process.run(
            command, check=check, stdin=stdin, env=env, cwd=self.folder, timeout_s=timeout_s
        )

    def dfs(self, *args: str, user: str | None = None, stdin: str = "") -> str:
        """The output of `hdfs dfs`, which must succeed."""
        return self.java(HADOOP, SHELL, *args, user=user, stdin=stdin).stdout

    def dfsadmin(self, *args: str) -> str:
        """The output of `hdfs dfsadmin`, which must succeed."""
        return self.java(HADOOP, ADMIN, *args).stdout
