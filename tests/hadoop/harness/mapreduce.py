"""MapReduce jobs, which run inside their client."""

from harness.client import Client
from harness.java import HADOOP, Project

MAPREDUCE = Project("mapreduce", base=HADOOP)


def run(client: Client, tool: str, *args: str) -> str:
    """What a tool logs, with its job's counters. The job must succeed."""
    settings = {
        "mapreduce.framework.name": "local",
        "mapreduce.jobtracker.staging.root.dir": client.folder / "staging",
        "mapreduce.client.completion.pollinterval": 50,
        "mapreduce.client.progressmonitor.pollinterval": 50,
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    return client.java(MAPREDUCE, tool, *options, *args, jvm=["-Dhadoop.log.level=INFO"]).stderr
