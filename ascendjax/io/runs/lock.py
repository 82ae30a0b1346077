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
    """Hold the lock of `job` in `folder` during the block, or refuse at once if it is taken.

    The system frees the lock if its holder is killed.
    """
    own_folder = folder / OWN_FOLDER
    lock = filelock.FileLock(own_folder / f"{job}.lock")
    holder_file = own_folder / f"{job}.holder"
    with contextlib.ExitStack() as stack:
        with writing(folder):
            own_folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                holder = "another process"
                if holder_file.exists():
                    holder = holder_file.read_text(errors="replace")
                raise AscendError(
                    f"{folder} is in use by a run of `{job}` ({holder}); wait for it, or use "
                    "another folder."
                ) from None
            stack.callback(holder_file.unlink, missing_ok=True)
            holder_file.write_text(f"process {os.getpid()} on {platform.node()}")
        yield
