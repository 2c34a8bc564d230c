"""What ringfs and Apache HDFS have in common, as clusters on loopback."""

import abc
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.client import Client


@dataclass(frozen=True)
class Node:
    address: str
    """The `ip:port` that clients dial, as block locations give it."""
    pid: int


class Cluster(abc.ABC):
    """NameNodes and DataNodes, which run inside a `with` block and keep all in `folder`."""

    kind: str
    url: str
    """`hdfs://127.0.0.1:PORT`"""
    client: Client

    def __init__(self, folder: Path, datanodes: int = 1):
        self.folder = folder
        self.datanode_count = datanodes

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._start()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    @abc.abstractmethod
    def datanodes(self) -> list[Node]:
        """Every DataNode, dead or alive."""

    @abc.abstractmethod
    def logs(self) -> str:
        """The end of what the nodes have logged."""

    @abc.abstractmethod
    def _start(self) -> None:
        """Sets `url` and `client`, and returns when every node serves."""

    @abc.abstractmethod
    def _stop(self) -> None:
        """Ends every node that has been started."""
