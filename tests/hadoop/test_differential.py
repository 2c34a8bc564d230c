"""The same random calls, valid and invalid, by five users, to Apache HDFS and to ringfs.

RINGFS_SEED=N repeats one seed. With `--on hdfs` both sides are HDFS, which shows that the calls
have only one right answer.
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


def test_results_and_exception_classes_agree(new_cluster, full):
    reference, tested = new_cluster(kind="hdfs"), new_cluster()
    seed = os.environ.get("RINGFS_SEED")
    seeds = [seed, "1"] if seed else ["0", "150" if full else "15"]
    main = "differential.Differential"
    done = tested.client.java(CHECKS, main, reference.url, tested.url, *seeds, timeout_s=3600)
    report = json.loads(done.stdout)
    if report["differences"]:
        pytest.fail(describe(report["differences"]), pytrace=False)
    if not seed:
        returned, threw = report["returned"], report["threw"]
        assert sum(returned.values()) > 1000
        assert sum(threw.values()) > 1000
        assert threw.keys() - returned.keys() <= ALWAYS_THROW
        assert returned.keys() - threw.keys() <= NEVER_THROW
