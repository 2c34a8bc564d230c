"""`hdfs storagepolicies`, and writers that name a policy. The cases are in java/checks/policies."""

import pytest

from harness import junit
from harness.ringfs import Ringfs

pytestmark = pytest.mark.ringfs_only

SUITE = "policies.Policies"
SLOWER = ("hdd", "archive")


def test_policies_place_and_move_blocks(tmp_path):
    with Ringfs(tmp_path, options=["--cache-memory", "64MiB"]):
        pass
    # The file ends with the table of its one device.
    with (tmp_path / "data" / "datanode-1" / "ringfs.toml").open("a") as config:
        config.write('class = "ssd"\n')
        config.writelines(f'[[devices]]\npath = "{it}"\nclass = "{it}"\n' for it in SLOWER)
    with Ringfs(tmp_path) as cluster:
        junit.check(junit.run(cluster, [SUITE]), SUITE)
