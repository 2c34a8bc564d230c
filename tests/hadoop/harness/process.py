"""Child processes that never outlive the harness, and failures that show their output."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str | Path]

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)
_SHOWN_CHARS = 6000


class HarnessError(Exception):
    """A tool or a node did not do its part."""


def _die_with_parent() -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def run(
    command: Command,
    *,
    check: bool = True,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout_s: float = 900,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, and keeps its output. `env` adds to the environment."""
    done = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=timeout_s,
        preexec_fn=_die_with_parent,
    )
    if check and done.returncode != 0:
        output = f"{done.stdout[-_SHOWN_CHARS:]}\n{done.stderr[-_SHOWN_CHARS:]}"
        raise HarnessError(f"{command[0]} exited with {done.returncode}:\n{output}")
    return done


def spawn(
    command: Command, log: Path, *, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Starts a command beside `log`, which gets its output. It dies with the calling thread."""
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env={**os.environ, **(env or {})},
            preexec_fn=_die_with_parent,
        )


@contextmanager
def running(
    command: Command, log: Path, *, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Spawns a command for the length of a `with` block, whose failure shows the log."""
    with spawn(command, log, env=env) as child:
        try:
            yield child
        except Exception as failure:
            failure.add_note(tail(log))
            raise
        finally:
            child.kill()


@contextmanager
def frozen(*pids: int) -> Iterator[None]:
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def killed(pid: int) -> Iterator[None]:
    """Stands where `frozen` may."""
    os.kill(pid, signal.SIGKILL)
    yield


def tail(log: Path) -> str:
    """The end of a log, under its name."""
    return f"{log}:\n{log.read_text(errors='replace')[-_SHOWN_CHARS:]}"


def wait_until(condition: Callable[[], object], what: str, timeout_s: float = 120) -> None:
    """Polls until `condition` gives something true."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise HarnessError(f"waited {timeout_s} s for {what}")
        time.sleep(0.05)
