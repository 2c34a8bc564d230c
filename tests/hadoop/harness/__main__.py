"""usage: tests/hadoop/run COMMAND

  test [SUITE...] [--on ringfs|hdfs] [--full] [OPTIONS OF pytest]
                               Runs suites, by default a sample of each, on ringfs.
  lint                         Checks the Python with ruff and mypy.
  up ringfs|hdfs [DATANODES]   Runs a new cluster until Ctrl-C, and prints its URL.
  dfs URL ARGS...              Is `hdfs dfs`.
  dfsadmin URL ARGS...         Is `hdfs dfsadmin`.
  classpath [PROJECT]          Prints the class path of Hadoop, or of a folder of java/ over it.
  libhadoop                    Prints the folder of libhadoop.so, and the class path of its client.
  weed                         Prints the path of SeaweedFS's program.

RINGFS_BIN names the ringfs to test. Without it, this tree is built.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import libhadoop, seaweedfs
from harness.cache import SUITE
from harness.client import ADMIN, SHELL, Client
from harness.java import HADOOP, Project, joined
from harness.kinds import KINDS
from harness.process import HarnessError


def suites() -> dict[str, str]:
    return {path.stem.removeprefix("test_"): path.name for path in sorted(SUITE.glob("test_*.py"))}


def test(args: list[str]) -> int:
    files = suites()
    named = 0
    while named < len(args) and args[named] in files:
        named += 1
    args = [files[name] for name in args[:named]] + args[named:]
    os.chdir(SUITE)
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *args])


def lint() -> int:
    checks = (["ruff", "format", "--check"], ["ruff", "check"], ["mypy"])
    return max(subprocess.call([sys.executable, "-m", *check], cwd=SUITE) for check in checks)


def up(kind: str, datanodes: int) -> int:
    with (
        tempfile.TemporaryDirectory(prefix=f"{kind}-") as folder,
        KINDS[kind](Path(folder), datanodes) as cluster,
    ):
        print(f"ready: {cluster.url} in {folder}", flush=True)
        signal.pause()
    return 0


def tool(main_class: str, url: str, args: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.call(HADOOP.command(Client(url, Path(folder)).conf, main_class, *args))


def main(args: list[str]) -> int:
    if given := os.environ.get("RINGFS_BIN"):
        os.environ["RINGFS_BIN"] = str(Path(given).absolute())
    match args:
        case ["test", *rest]:
            return test(rest)
        case ["lint"]:
            return lint()
        case ["up", kind] if kind in KINDS:
            return up(kind, 1)
        case ["up", kind, count] if kind in KINDS and count.isdecimal() and int(count) > 0:
            return up(kind, int(count))
        case ["dfs" | "dfsadmin" as name, url, *rest] if url.startswith("hdfs://"):
            return tool(SHELL if name == "dfs" else ADMIN, url, rest)
        case ["classpath"]:
            print(joined(HADOOP.classpath()))
        case ["classpath", name] if Project(name).folder.is_dir():
            print(joined(Project(name, HADOOP).classpath()))
        case ["libhadoop"]:
            print(libhadoop.folder(), joined(libhadoop.CLIENT.jars()), sep="\n")
        case ["weed"]:
            print(seaweedfs.weed())
        case _:
            print(f"{__doc__}The suites are: {', '.join(suites())}.")
            return 0 if args == ["--help"] else 2
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1:]))
    except HarnessError as error:
        sys.exit(f"tests/hadoop/run: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
