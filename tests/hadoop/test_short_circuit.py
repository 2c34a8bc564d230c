"""The stock client reads memory replicas through a DataNode's Unix socket."""

import pytest

from harness import libhadoop
from harness.client import Client

pytestmark = pytest.mark.ringfs_only


def test_memory_replicas_are_read_through_the_short_circuit(new_cluster, tmp_path):
    cluster = new_cluster()
    socket = cluster.folder / "data" / "datanode-1" / "domain-socket"
    client = Client(cluster.url, tmp_path, libhadoop.short_circuit(socket))
    done = client.java(libhadoop.CLIENT, "ShortCircuit", jvm=[libhadoop.jvm_option()])
    assert done.stdout.splitlines() == [
        "a file that is read again and again is shared",
        "reads without a copy work",
        "a changed block is revoked",
        "blocks on disk leave the socket in use",
        "a cached file is shared",
    ]
    assert "Disabling domain socket" not in done.stderr
    assert "failed to release" not in done.stderr
