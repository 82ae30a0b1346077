"""One run at a time in an output folder."""

import contextlib
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import filelock

from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import writing
from ascendjax.io.runs.replay_folder import OWN_FOLDER


@contextlib.contextmanager
def locked(folder: Path, job: str) -> Iterator[None]:
    """The system frees the lock if its holder is killed."""
    own = folder / OWN_FOLDER
    lock, holder = filelock.FileLock(own / f"{job}.lock"), own / f"{job}.holder"
    with contextlib.ExitStack() as stack:
        with writing(folder):
            own.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                who = holder.read_text(errors="replace") if holder.exists() else "another process"
                raise AscendError(
                    f"{folder} is in use by a run of `{job}` ({who}); wait for it, or use another "
                    "folder."
                ) from None
            stack.callback(holder.unlink, missing_ok=True)
            holder.write_text(f"process {os.getpid()} on {platform.node()}")
        yield
