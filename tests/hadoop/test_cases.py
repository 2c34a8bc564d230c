"""What Hadoop's own suites leave out. The cases are in java/checks/cases."""

import pytest

from harness import junit

full = pytest.mark.full
ringfs_only = pytest.mark.ringfs_only

FIRST_CALLS = pytest.param("FirstCalls", marks=ringfs_only)


@pytest.fixture(scope="module")
def three_datanodes(new_module_cluster):
    return new_module_cluster(datanodes=3)


def check(cluster, suite, jvm=()):
    junit.check(junit.run(cluster, [f"cases.{suite}"], jvm), f"cases.{suite}")


@pytest.mark.parametrize(
    "suite", ["Truncate", "Leases", "Flushes", "Appends", "Listings", "Retries", FIRST_CALLS]
)
def test_on_one_datanode(cluster, suite):
    check(cluster, suite)


@pytest.mark.parametrize(
    "suite",
    [
        "Flushes",
        FIRST_CALLS,
        *(pytest.param(name, marks=full) for name in ("Truncate", "Leases", "Appends", "Listings")),
    ],
)
def test_on_three_datanodes(three_datanodes, suite):
    check(three_datanodes, suite)


def test_a_hedged_read_passes_a_frozen_datanode(three_datanodes):
    check(three_datanodes, "Replicas#aHedgedReadPassesAFrozenNode")


@ringfs_only
def test_a_replica_that_a_reader_reports_is_repaired(new_cluster):
    # The memory tier would serve an intact copy.
    cluster = new_cluster(datanodes=3, options=["--cache-memory", "0"])
    folders = zip(cluster.datanodes(), sorted(cluster.folder.glob("data/datanode-*")), strict=True)
    jvm = [f"-Dfolder.{node.address}={folder}" for node, folder in folders]
    check(cluster, "Replicas#aReportedReplicaIsRepaired", jvm)


def test_checksums_equal_those_of_hdfs(cluster, reference):
    check(cluster, "Checksums", [f"-Dreference={reference.url}"])


@pytest.mark.parametrize(
    "case",
    [
        "theFirstOfAPipelineDies",
        "theSecondOfAPipelineDies",
        "theLastOfAPipelineDies",
        pytest.param("theSecondOfAPipelineFreezes", marks=[full, ringfs_only]),
        "aNodeDiesBeforeTheClose",
        "aNodeDiesBeforeAppends",
        "aNodeDiesBeforeLeaseRecovery",
    ],
)
# With three nodes HDFS has none to spare, and its client gives up.
@pytest.mark.parametrize(
    "datanodes", [pytest.param(3, marks=ringfs_only), pytest.param(4, marks=full)]
)
def test_a_datanode_dies(new_cluster, datanodes, case):
    check(new_cluster(datanodes), f"Faults#{case}")


def test_a_spare_datanode_replaces_a_dead_one(new_cluster):
    check(new_cluster(datanodes=4), "Faults#aSpareNodeTakesOverTheBytesSoFar")


@full
@ringfs_only
def test_appends_go_on_once_the_namenode_knows_of_a_death(new_cluster):
    check(new_cluster(datanodes=3), "Faults#aNodeIsKnownToBeDeadBeforeAppends")
