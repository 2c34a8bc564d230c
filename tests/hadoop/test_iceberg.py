"""Iceberg commits from several processes. The program is in java/iceberg."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import process
from harness.java import Project
from harness.mapreduce import MAPREDUCE

ICEBERG = Project("iceberg", base=MAPREDUCE)
WRITERS = ["a", "b", "c", "d"]
ROUNDS = 6

pytestmark = pytest.mark.full


def test_racing_commits_lose_no_update(cluster, tmp_path):
    def commits(command, *args):
        table = f"{cluster.url}/iceberg"
        return cluster.client.java(ICEBERG, "Commits", command, table, *args).stdout.splitlines()

    commits("create")
    with ThreadPoolExecutor(len(WRITERS)) as pool:
        races = [pool.submit(commits, "race", name, str(ROUNDS), str(tmp_path)) for name in WRITERS]

        def are_ready():
            has_failed = any(race.done() for race in races)
            return has_failed or len(list(tmp_path.glob("*.ready"))) == len(WRITERS)

        try:
            process.wait_until(are_ready, "the writers to start")
        finally:
            (tmp_path / "go").touch()
        conflicts = sum(race.result().count("conflict") for race in races)

    # All have read the counter at 0, and only one may replace that.
    assert conflicts >= len(WRITERS) - 1
    appended = [f"{name} {number}" for name in WRITERS for number in range(ROUNDS)]
    assert sorted(commits("print")) == sorted([*appended, f"counter {len(appended)}"])
