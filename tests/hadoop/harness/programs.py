"""The programs under python/ and go/, with their pinned packages."""

import shutil
import sys
from pathlib import Path

from harness import process
from harness.cache import SUITE, cached
from harness.java import java_home


def python(name: str) -> list[Path]:
    """The command that runs python/NAME/main.py, with the requirements.txt beside it."""
    folder = SUITE / "python" / name
    requirements = folder / "requirements.txt"

    def install(into: Path) -> None:
        process.run([sys.executable, "-m", "venv", "--without-pip", into])
        pip: process.Command = [sys.executable, "-m", "pip", "--python", into / "bin" / "python"]
        options = ["--no-deps", "--no-compile", "--no-cache-dir"]
        process.run([*pip, "install", *options, "-r", requirements])

    venv = cached(f"python/{name}", [requirements], install)
    return [venv / "bin" / "python", folder / "main.py"]


def spark_env(conf: Path, scratch: Path) -> dict[str, str]:
    """The environment of `python("spark")`, under the Hadoop configuration in `conf`."""
    return {
        "HADOOP_CONF_DIR": str(conf),
        "JAVA_HOME": str(java_home()),
        "SPARK_LOCAL_DIRS": str(scratch),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SUBMIT_OPTS": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
    }


def go(name: str) -> list[Path]:
    """The command that runs the module go/NAME."""
    folder = SUITE / "go" / name

    def build(into: Path) -> None:
        if not shutil.which("go"):
            raise process.HarnessError(f"install Go 1.21 or later, to build {folder}")
        process.run(["go", "build", "-o", into / name], cwd=folder, env={"CGO_ENABLED": "0"})

    return [cached(f"go/{name}", folder.iterdir(), build) / name]
