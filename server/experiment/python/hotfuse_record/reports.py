"""The files through which the processes of a command report to hotfuse, and wait for each other."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import sys
import time
from typing import Any

# How long a finished rank waits for the other ranks to write their reports.
MAX_SECONDS_FOR_OTHER_RANKS = 1800


class Reports:
    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(folder)

    def claim(self, rank: int) -> bool:
        """Returns whether this process is the first of its rank. Only the first one measures."""
        try:
            with open(os.path.join(self.folder, f"rank{rank}.claim"), "x") as claim:
                claim.write(str(os.getpid()))
        except FileExistsError:
            return False
        return True

    def write(self, report: dict[str, Any]) -> None:
        path = self.path_of(os.getpid())
        # Writing fails in a process that has outlived the job, because the folder is gone.
        with contextlib.suppress(OSError):
            # Other ranks exit as soon as the report exists, so it must appear complete.
            with open(f"{path}.partial", "w", encoding="utf-8") as file:
                json.dump(report, file)
            os.replace(f"{path}.partial", path)

    def wait_for_other_ranks(self) -> None:
        """A launcher may end all ranks when one exits, which would cut their work short."""
        claims = os.path.join(glob.escape(self.folder), "*.claim")
        deadline = time.monotonic() + MAX_SECONDS_FOR_OTHER_RANKS
        while any(map(self.is_pending, glob.glob(claims))) and time.monotonic() < deadline:
            time.sleep(0.1)

    def is_pending(self, claim: str) -> bool:
        """Whether the process that wrote the file `claim` is alive and has not reported yet."""
        with open(claim) as file, contextlib.suppress(ValueError, OSError):
            pid = int(file.read())
            if os.name == "posix":
                # Signal 0 does nothing, but raises if the process is gone.
                os.kill(pid, 0)
            return not os.path.exists(self.path_of(pid))
        return False

    def path_of(self, pid: int) -> str:
        return os.path.join(self.folder, f"{pid}.report")


def own_rank(torch: Any) -> int | None:
    """This process's rank, or `None` if the run is not distributed."""
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    if "RANK" in os.environ:
        return int(os.environ["RANK"] or 0)
    return None


def exit_at_once(code: int) -> None:
    """Skips `finally` blocks, which could save a barely trained model over a good one."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code)
