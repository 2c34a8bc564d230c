"""The options and the clusters that all suites share."""

import shutil
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import pytest

from harness.cluster import Cluster
from harness.kinds import KINDS
from harness.ringfs import Ringfs

_running: list[Cluster] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--on", choices=list(KINDS), default="ringfs", help="the system to test")
    parser.addoption("--full", action="store_true", help="run everything, and not a sample")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def is_wanted(item: pytest.Item) -> bool:
        if item.get_closest_marker("ringfs_only") and config.getoption("on") != "ringfs":
            return False
        return config.getoption("full") or not item.get_closest_marker("full")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        report.sections += [(f"Log of {each.kind}", each.logs()) for each in _running]
    return report


@contextmanager
def _run(
    folders: pytest.TempPathFactory,
    kind: str,
    datanodes: int,
    namenodes: int = 1,
    options: Sequence[str] = (),
) -> Iterator[Cluster]:
    folder = folders.mktemp(kind)
    new = (
        Ringfs(folder, datanodes, namenodes, options)
        if namenodes > 1 or options
        else KINDS[kind](folder, datanodes)
    )
    try:
        with new as started:
            _running.append(started)
            try:
                yield started
            finally:
                _running.remove(started)
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def full(pytestconfig: pytest.Config) -> bool:
    """Whether to run at full size."""
    return bool(pytestconfig.getoption("full"))


@pytest.fixture(scope="session")
def cluster(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Cluster]:
    """The system under test, with one DataNode. Tests share it, so each keeps to its own paths."""
    with _run(tmp_path_factory, pytestconfig.getoption("on"), 1) as started:
        yield started


@pytest.fixture(scope="session")
def reference(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """Apache HDFS with one DataNode, to compare with. It is never `cluster`. Tests may erase it."""
    with _run(tmp_path_factory, "hdfs", 1) as started:
        yield started


def _starter(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Cluster]]:
    """Starts clusters that no other test or module sees: `new_cluster(datanodes=3)`.

    With several `namenodes`, or `options` for `ringfs up`, it is ringfs.
    """
    with ExitStack() as stack:

        def start(
            datanodes: int = 1,
            kind: str = pytestconfig.getoption("on"),
            namenodes: int = 1,
            options: Sequence[str] = (),
        ) -> Cluster:
            return stack.enter_context(_run(tmp_path_factory, kind, datanodes, namenodes, options))

        yield start


new_cluster = pytest.fixture(_starter, name="new_cluster")
new_module_cluster = pytest.fixture(_starter, name="new_module_cluster", scope="module")
