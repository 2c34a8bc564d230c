"""The folder of downloads and compiled classes, which git ignores."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

SUITE = Path(__file__).resolve().parent.parent
ROOT = SUITE.parent.parent
CACHE = ROOT / ".cache" / "hadoop"


def cached(name: str, inputs: Iterable[Path], build: Callable[[Path], None]) -> Path:
    """The folder `name` of the cache, which `build` fills anew when an input file has changed."""
    digest = hashlib.sha256()
    for path in sorted(inputs):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    folder = CACHE / name
    stamp = folder / "inputs.sha256"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp.exists() and stamp.read_text() == digest.hexdigest()):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.write_text(digest.hexdigest())
    return folder
