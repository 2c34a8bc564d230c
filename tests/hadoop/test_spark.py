"""Spark gives the same answers as on local disk. The jobs are in python/spark."""

import json

import pytest

from harness import process, programs


@pytest.fixture
def spark(cluster, tmp_path):
    """Runs a job in a new Spark, and gives its answer for each root."""

    def run(job, *roots):
        env = programs.spark_env(tmp_path, tmp_path)
        command = [*programs.python("spark"), cluster.url, job, *roots]
        output = process.run(command, env=env, cwd=tmp_path).stdout
        return [json.loads(line) for line in output.splitlines()]

    return run


def counts(digest):
    return [count for _key, count, _hash in digest]


def test_partitions_are_written_overwritten_and_joined(spark, cluster, tmp_path):
    remote, local = spark("tables", "/spark/tables", tmp_path.as_uri())
    assert remote == local
    assert counts(remote["written"]) == [5000, 5000, 5000, 5000]
    assert counts(remote["overwritten"]) == [5000, 2500, 2500, 5000]
    assert len(remote["joined"]) == 5
    names = cluster.client.dfs("-ls", "-C", "/spark/tables/sales").split()
    assert [name.split("/")[-1] for name in names] == ["_SUCCESS", *(f"day={n}" for n in range(4))]


@pytest.mark.full
def test_a_table_is_appended_to_and_replaced(spark, tmp_path):
    remote, local = spark("rewrites", "/spark/rewrites", tmp_path.as_uri())
    assert remote == local
    assert counts(remote) == [100_000, 100_000]


@pytest.mark.full
def test_a_killed_stream_resumes_from_its_checkpoint(spark, tmp_path):
    spark("killed_stream", "/spark/stream")
    [resumed] = spark("stream", "/spark/stream")
    [local] = spark("whole_stream", tmp_path.as_uri())
    assert resumed["events"] == local["events"] == list(range(1300))
    assert resumed["batches"][0] >= 3
