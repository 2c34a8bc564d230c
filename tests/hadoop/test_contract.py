"""Hadoop's own contract and base suites, with the options that HDFS gives them."""

import pytest

from harness import junit

CONTRACT = """Append BulkDelete Concat ContentSummary CopyFromLocal Create Delete
    GetFileStatus LeaseRecovery Mkdir MultipartUploader Open PathHandle Rename RootDirectory
    SafeMode Seek SetTimes Unbuffer VectoredRead"""
BASE = """FileSystemContract MainOperations ContextMainOperations ContextCreateMkdir
    ContextPermission ContextUri ContextUtil"""
SUITES = {name: f"contract.Suites${name}" for name in CONTRACT.split()}
SUITES |= {name: f"contract.BaseSuites${name}" for name in BASE.split()}

# The client deletes one path at a time, and these want more. `--full` checks the list on HDFS.
SKIPPED_ON_HDFS = {
    "BulkDelete": ["testChildPaths", "testDeletePathsDirectory", "testDeleteSamePathsMoreThanOnce"]
}


@pytest.fixture(scope="module")
def cases(request, new_module_cluster):
    """Runs the selected suites in one JVM, on a cluster of their own: some of them erase it."""
    selected = [item for item in request.session.items if item.function is test_suite]
    suites = [SUITES[item.callspec.params["name"]] for item in selected]
    return junit.run(new_module_cluster(), suites)


@pytest.mark.parametrize("name", SUITES)
def test_suite(cases, name):
    junit.check(cases, SUITES[name], skipped=SKIPPED_ON_HDFS.get(name, ()))


@pytest.mark.full
@pytest.mark.ringfs_only
def test_every_case_ends_as_on_hdfs_with_three_datanodes(new_cluster):
    def outcomes(cluster):
        cases = junit.run(cluster, SUITES.values())
        return {(case.suite, case.name): case.outcome for case in cases}

    assert outcomes(new_cluster(datanodes=3)) == outcomes(new_cluster(kind="hdfs"))
