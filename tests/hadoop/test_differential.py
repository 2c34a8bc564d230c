"""The same random calls, valid and invalid, by five users, to Apache HDFS and to ringfs.

RINGFS_SEED=7 or RINGFS_SEED=200-299 chooses the seeds, each of which makes 200 calls. With
`--on hdfs` both sides are HDFS, which shows that each call has only one right answer.
"""

import json
import os
import re
from collections import defaultdict

import pytest

from harness.junit import CHECKS

ALWAYS_THROW = {"rawCreate", "rawMkdirs", "rawRename", "rawStat"}
NEVER_THROW = {"close", "listBatch"}


def describe(differences):
    """The shortest story of each kind."""
    stories = defaultdict(list)
    for difference in differences:
        story = re.sub(r"(.)\1{99,}", lambda run: f"{run[1]}*{len(run[0])}", difference["story"])
        stories[difference["kind"]].append(story)
    return "\n\n".join(
        f"{len(found)} times {kind}\n{min(found, key=len)}"
        for kind, found in sorted(stories.items())
    )


def test_results_and_exception_classes_agree(reference, new_cluster, full):
    tested = new_cluster()
    seed = os.environ.get("RINGFS_SEED")
    bounds = (seed or ("0-59" if full else "0-14")).split("-")
    arguments = [reference.url, tested.url, bounds[0], bounds[-1]]
    main = "differential.Differential"
    done = tested.client.java(CHECKS, main, *arguments, timeout_s=3600)
    report = json.loads(done.stdout)
    if report["differences"]:
        pytest.fail(describe(report["differences"]), pytrace=False)
    if not seed:
        returned, threw = report["returned"], report["threw"]
        assert sum(returned.values()) > 1000
        assert sum(threw.values()) > 1000
        assert threw.keys() - returned.keys() <= ALWAYS_THROW
        assert returned.keys() - threw.keys() <= NEVER_THROW
