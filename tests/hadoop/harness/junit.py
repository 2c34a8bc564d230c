"""Runs the JUnit classes of java/checks on a cluster."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.client import Client
from harness.cluster import Cluster
from harness.java import HADOOP, Project

CHECKS = Project("checks", base=HADOOP)

_SHOWN_LINES = 12
_JUNIT_FRAMES = ("\tat org.junit.", "\tat java.base/")


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    """The method, and `#N` for each level of parameters."""
    outcome: str
    """`passed`, `failed` or `skipped`"""
    detail: str

    def __str__(self) -> str:
        lines = [line for line in self.detail.splitlines() if not line.startswith(_JUNIT_FRAMES)]
        return "\n".join([f"{self.name} {self.outcome}:", *lines[:_SHOWN_LINES]])


def run(
    cluster: Cluster, suites: Iterable[str], jvm: Sequence[str] = (), client: Client | None = None
) -> list[Case]:
    """Runs classes, or single methods as `CLASS#METHOD`, one after another in one JVM."""
    sources = next(jar for jar in HADOOP.jars() if jar.stem.endswith("test-sources"))
    with tempfile.TemporaryDirectory(dir=cluster.folder) as scratch:
        report = Path(scratch) / "report"
        jvm = [
            *jvm,
            "-ea",
            f"-Dhdfs.test.sources={sources.as_uri()}",
            f"-Djava.io.tmpdir={scratch}",
            *(f"-Dpid.{node.address}={node.pid}" for node in cluster.datanodes()),
        ]
        client = client or cluster.client
        client.java(CHECKS, "support.Runner", str(report), *suites, jvm=jvm, timeout_s=3600)
        return [Case(**json.loads(line)) for line in report.read_text().splitlines()]


def check(cases: Iterable[Case], suite: str, skipped: Iterable[str] = ()) -> None:
    """Asserts that the suite has run, and that every case has passed but those in `skipped`."""
    own = [case for case in cases if case.suite == suite]
    assert own, f"{suite} has no cases"
    expected = dict.fromkeys(skipped, "skipped")
    wrong = [case for case in own if case.outcome != expected.get(case.name, "passed")]
    assert not wrong, f"{len(wrong)} of {len(own)} cases:\n" + "\n\n".join(map(str, wrong))
