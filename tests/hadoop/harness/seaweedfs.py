"""SeaweedFS, a second peer of `dfsperf compare`."""

import shutil
from pathlib import Path

from harness import process
from harness.cache import cached

_PACKAGE = "seaweedfs=4.18"


def is_at_hand() -> bool:
    return any(shutil.which(program) for program in ("weed", "micromamba"))


def weed() -> Path:
    """The program on PATH, or else conda-forge's, which is fetched at first use."""
    if not is_at_hand():
        raise process.HarnessError("put SeaweedFS's weed on PATH, or micromamba to fetch it")
    if found := shutil.which("weed"):
        return Path(found).absolute()

    def fetch(into: Path) -> None:
        channel = ["--override-channels", "-c", "conda-forge"]
        process.run(["micromamba", "create", "-y", "-q", *channel, "-p", into / "env", _PACKAGE])

    return cached("seaweedfs", [Path(__file__)], fetch) / "env" / "bin" / "weed"
