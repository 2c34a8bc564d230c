"""`ringfs up`, with its defaults."""

import functools
import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

from harness import process
from harness.cache import ROOT
from harness.client import Client
from harness.cluster import Cluster, DataNode


def build(package: str) -> Path:
    """A development build of the program of one of this tree's packages."""
    cargo = ["cargo", "build", "-p", package, "--message-format=json-render-diagnostics"]
    messages = map(json.loads, process.run(cargo, cwd=ROOT, timeout_s=3600).stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


@functools.cache
def binary() -> Path:
    """The program that RINGFS_BIN names, or else a development build of this tree."""
    given = os.environ.get("RINGFS_BIN")
    return Path(given) if given else build("ringfs-cli")


class Ringfs(Cluster):
    kind = "ringfs"
    namenode_count = 1
    _up: subprocess.Popen[bytes] | None = None

    def native(self, *args: str, stdin: str = "") -> str:
        """The output of a `ringfs` command, which speaks the native protocol and must succeed."""
        env = {"RINGFS_URL": self.url.replace("hdfs://", "ringfs://")}
        return process.run([binary(), *args], env=env, stdin=stdin).stdout

    def datanodes(self) -> list[DataNode]:
        def read(node: Path) -> DataNode:
            config = tomllib.loads((node / "ringfs.toml").read_text())
            return DataNode(config["bind"], int((node / "pid").read_text()))

        return [read(node) for node in sorted(self.folder.glob("data/datanode-*"))]

    def logs(self) -> str:
        return process.tail(self.folder / "log")

    def _start(self) -> None:
        log = self.folder / "log"
        log.write_text("")
        options = ["--port", "0", "--datanodes", str(self.datanode_count)]
        options += ["--namenodes", str(self.namenode_count)]
        up = process.spawn([binary(), "up", "--dir", self.folder / "data", *options], log)
        self._up = up

        def has_spoken() -> bool:
            return up.poll() is not None or bool(re.search(r"^ready:.*\n", log.read_text(), re.M))

        process.wait_until(has_spoken, "ringfs to start")
        ready = re.search(r"^ready:.*?(hdfs://[\d.]+:\d+)", log.read_text(), re.M)
        if not ready:
            raise process.HarnessError(f"ringfs gave no hdfs:// address. {self.logs()}")
        self.url = ready[1]
        self.client = Client(self.url, self.folder / "client")

    def _stop(self) -> None:
        if self._up:
            self._up.terminate()
            try:
                self._up.wait(timeout=60)
            finally:
                self._up.kill()
