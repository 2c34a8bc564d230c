"""Apache HDFS, the reference."""

import json
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from harness import process
from harness.client import Client
from harness.cluster import Cluster, Node
from harness.java import HADOOP, write_conf

_NAMENODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
_DATANODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"

_SETTINGS = {
    "dfs.datanode.hostname": "127.0.0.1",
    "dfs.datanode.http.address": "127.0.0.1:0",
    "dfs.datanode.ipc.address": "127.0.0.1:0",
    # Lease recovery and truncation start at a heartbeat.
    "dfs.heartbeat.interval": "100ms",
    # Hadoop's suites write blocks of 1 KiB.
    "dfs.namenode.fs-limits.min-block-size": 1024,
    "dfs.namenode.redundancy.considerLoad": "false",
    "dfs.namenode.safemode.extension": 0,
    "ipc.client.connect.retry.interval": 100,
}

# A block is often reported just after its writer asks, who would then sleep for 400 ms.
_CLIENT_SETTINGS = {
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 10,
    "dfs.client.block.write.locateFollowingBlock.retries": 14,
}


class Hdfs(Cluster):
    """Its clients ask for no more replicas than it has nodes, since it could not append else."""

    kind = "hdfs"

    def __init__(
        self,
        folder: Path,
        datanodes: int = 1,
        settings: Mapping[str, object] | None = None,
        jvm: Sequence[str] = (),
    ):
        super().__init__(folder, datanodes)
        self._settings = {**_SETTINGS, **(settings or {})}
        self._jvm = jvm
        self._nodes: dict[Path, subprocess.Popen[bytes]] = {}
        self._datanodes: list[Node] = []
        self._ports: list[socket.socket] = []

    def datanodes(self) -> list[Node]:
        return self._datanodes

    def logs(self) -> str:
        return "\n".join(process.tail(node / "log") for node in self._nodes)

    def _start(self) -> None:
        self.url = f"hdfs://{self._reserve_port()}"
        replication = {"dfs.replication": min(3, self.datanode_count)}
        self.client = Client(self.url, self.folder / "client", _CLIENT_SETTINGS | replication)
        self._settings = {"fs.defaultFS": self.url, **replication, **self._settings}

        http = self._reserve_port()
        node = self.folder / "namenode-1"
        self._configure(node, {"dfs.namenode.http-address": http})
        if not (node / "dfs" / "name").exists():
            process.run(HADOOP.command(node / "conf", _NAMENODE, "-format", "-nonInteractive"))
        self._spawn(node, _NAMENODE)
        for number in range(1, self.datanode_count + 1):
            node, address = self.folder / f"datanode-{number}", self._reserve_port()
            self._configure(node, {"dfs.datanode.address": address})
            self._datanodes.append(Node(address, self._spawn(node, _DATANODE)))
        process.wait_until(lambda: self._is_ready(http), "HDFS to start", timeout_s=300)

    def _stop(self) -> None:
        for node in self._nodes.values():
            node.kill()
            node.wait()
        for port in self._ports:
            port.close()

    def _reserve_port(self) -> str:
        """Binds a port without listening: a node can then take it, and no other program gets it."""
        port = socket.socket()
        self._ports.append(port)
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{port.getsockname()[1]}"

    def _configure(self, node: Path, settings: Mapping[str, object]) -> None:
        write_conf(node / "conf", {**self._settings, "hadoop.tmp.dir": node, **settings})

    def _spawn(self, node: Path, main: str) -> int:
        jvm = [f"-D{key}={node}" for key in ("hadoop.log.dir", "java.io.tmpdir", "user.home")]
        command = HADOOP.command(node / "conf", main, jvm=[*jvm, *self._jvm])
        self._nodes[node] = process.spawn(command, node / "log")
        return self._nodes[node].pid

    def _is_ready(self, http: str) -> bool:
        for folder, node in self._nodes.items():
            if node.poll() is not None:
                raise process.HarnessError(f"HDFS did not start. {process.tail(folder / 'log')}")
        try:
            with closing(HTTPConnection(http, timeout=10)) as connection:
                connection.request("GET", "/jmx?qry=Hadoop:service=NameNode,name=NameNodeInfo")
                info = json.load(connection.getresponse())["beans"][0]
            nodes = json.loads(info["LiveNodes"]).values()
        except (OSError, HTTPException, ValueError, LookupError):
            return False
        # A node's space is known, and so it can be written to, only after its first heartbeat.
        serving = sum(node["capacity"] > 0 for node in nodes)
        return bool(serving == self.datanode_count and not info["Safemode"])
