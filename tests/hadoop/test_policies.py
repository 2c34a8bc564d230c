"""`hdfs storagepolicies`, and writers that name a policy. The cases are in java/checks/policies."""

import pytest

from harness import junit
from harness.ringfs import Ringfs

pytestmark = pytest.mark.ringfs_only

SUITE = "policies.Policies"


def test_policies_place_and_move_blocks(tmp_path):
    node = tmp_path / "data" / "datanode-1"
    node.mkdir(parents=True)
    devices = [f'[[devices]]\npath = "{it}"\nclass = "{it}"\n' for it in ("ssd", "hdd", "archive")]
    (node / "ringfs.toml").write_text('cache_memory = "64MiB"\n' + "".join(devices))
    with Ringfs(tmp_path) as cluster:
        junit.check(junit.run(cluster, [SUITE]), SUITE)
