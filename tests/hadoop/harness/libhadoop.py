"""Hadoop's native library, without which its clients and servers have no Unix sockets."""

import platform
import zipfile
from pathlib import Path

from harness.cache import cached
from harness.java import Project

_PROJECT = Project("libhadoop")

CLIENT = Project("short_circuit")
"""A stock client that matches the library. That of 3.5.0 crashes on its first shared segment."""


def folder() -> Path:
    """It holds libhadoop.so, which is fetched at first use."""

    def extract(into: Path) -> None:
        machine = platform.machine().replace("x86_64", "amd64")
        with zipfile.ZipFile(_PROJECT.jars()[0]) as jar:
            (into / "libhadoop.so").write_bytes(jar.read(f"nativelib/Linux-{machine}/libhadoop.so"))

    return cached("libhadoop", [_PROJECT.folder / "pom.xml"], extract)


def jvm_option() -> str:
    """What lets a JVM load the library."""
    return f"-Djava.library.path={folder()}"


def short_circuit(socket: Path) -> dict[str, object]:
    """The settings with which a client reads through a DataNode's socket."""
    return {"dfs.client.read.shortcircuit": "true", "dfs.domain.socket.path": socket}
