"""`ringfs up`, with its defaults unless a test gives options."""

import functools
import json
import os
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness import process
from harness.cache import ROOT
from harness.client import Client
from harness.cluster import Cluster, Node

_HTTP = "dfs.namenode.http-address"
_PROVIDERS = "org.apache.hadoop.hdfs.server.namenode.ha"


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
    _up: subprocess.Popen[bytes] | None = None

    def __init__(
        self, folder: Path, datanodes: int = 1, namenodes: int = 1, options: Sequence[str] = ()
    ):
        super().__init__(folder, datanodes)
        self.namenode_count = namenodes
        self.options = options

    def native(self, *args: str, stdin: str = "") -> str:
        """The output of a `ringfs` command, which speaks the native protocol and must succeed."""
        url = "ringfs://" + ",".join(node.address for node in self._nodes("namenode"))
        return process.run([binary(), *args], env={"RINGFS_URL": url}, stdin=stdin).stdout

    def report(self) -> Any:
        return json.loads(self.native("admin", "report", "--json"))

    def datanodes(self) -> list[Node]:
        return self._nodes("datanode")

    def namenodes(self) -> list[Node]:
        """Every NameNode, dead or alive, with the leader first."""
        leader = self.report()["pid"]
        return sorted(self._nodes("namenode"), key=lambda node: node.pid != leader)

    def listed(
        self,
        members: Sequence[Node],
        provider: str = "ConfiguredFailover",
        settings: Mapping[str, object] | None = None,
    ) -> Client:
        """A client with Hadoop's HA configuration. It calls the members a, b, c, in this order."""
        names = "abcde"[: len(members)]
        own = {
            "dfs.nameservices": "ringfs",
            "dfs.ha.namenodes.ringfs": ",".join(names),
            "dfs.client.failover.proxy.provider.ringfs": f"{_PROVIDERS}.{provider}ProxyProvider",
            "dfs.client.failover.random.order": "false",
        }
        http_ports = {
            config["bind"]: config["http_port"] for _, config in self._configs("namenode")
        }
        for name, member in zip(names, members, strict=True):
            own[f"dfs.namenode.rpc-address.ringfs.{name}"] = member.address
            own[f"{_HTTP}.ringfs.{name}"] = f"127.0.0.1:{http_ports[member.address]}"
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        return Client("hdfs://ringfs", folder, {**own, **(settings or {})})

    def _configs(self, role: str) -> list[tuple[Path, dict[str, Any]]]:
        folders = sorted(self.folder.glob(f"data/{role}-*"))
        return [(it, tomllib.loads((it / "ringfs.toml").read_text())) for it in folders]

    def _nodes(self, role: str) -> list[Node]:
        configs = self._configs(role)
        return [Node(config["bind"], int((it / "pid").read_text())) for it, config in configs]

    def logs(self) -> str:
        return process.tail(self.folder / "log")

    def _start(self) -> None:
        log = self.folder / "log"
        log.write_text("")
        options = ["--port", "0", "--http-port", "0", "--datanodes", str(self.datanode_count)]
        options += ["--namenodes", str(self.namenode_count), *self.options]
        up = process.spawn([binary(), "up", "--dir", self.folder / "data", *options], log)
        self._up = up

        def has_spoken() -> bool:
            return up.poll() is not None or bool(re.search(r"^ready:.*\n", log.read_text(), re.M))

        process.wait_until(has_spoken, "ringfs to start")
        ready = re.search(r"^ready:.*?(hdfs://[\d.]+:\d+) http://(\S+)", log.read_text(), re.M)
        if not ready:
            raise process.HarnessError(f"ringfs gave no addresses. {self.logs()}")
        self.url = ready[1]
        self.client = Client(self.url, self.folder / "client", {_HTTP: ready[2]})

    def _stop(self) -> None:
        if self._up:
            self._up.terminate()
            try:
                self._up.wait(timeout=60)
            finally:
                self._up.kill()
