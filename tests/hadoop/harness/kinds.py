"""The systems that a suite can run on."""

from collections.abc import Callable
from pathlib import Path

from harness.cluster import Cluster
from harness.hdfs import Hdfs
from harness.ringfs import Ringfs

KINDS: dict[str, Callable[[Path, int], Cluster]] = {"ringfs": Ringfs, "hdfs": Hdfs}
