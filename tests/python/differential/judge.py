"""One project's verdict: profile it, fix it, and run it before and after on each of its machines."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from . import agreement, machines
from .machines import Raised
from .project import Files, read, write

# A difference in values counts only if it shows with each of these seeds.
SEEDS = [1, 2, 3, 4, 5]
ENVIRONMENT = os.environ | {"VIRTUAL_ENV": sys.prefix, "HOTFUSE_INDEX_MB": "0", "RAYON_NUM_THREADS": "1"}


@dataclass
class Verdict:
    # Empty if hotfuse changed nothing.
    fixed_files: Files
    # What the old code raised, if it ran on no machine.
    raised_before: str | None = None
    failure: str | None = None


def judge(project, binary):
    with tempfile.TemporaryDirectory(prefix="differential-") as scratch:
        return _judge(project, binary, Path(scratch).resolve())


def _judge(project, binary, scratch):
    command = [binary, "check", ".", "--fix"]
    (scratch / "after").mkdir()
    if project.profiled_files:
        command += ["--profile", scratch / "trace.json"]
        if raised := _profile(project, scratch / "after", scratch / "trace.json"):
            return Verdict({}, raised_before=raised.message)
    _edit(project, scratch / "after")
    complaint = _fix(command, scratch / "after")
    fixed_files = read(scratch / "after")
    if complaint:
        return Verdict(fixed_files, failure=complaint)
    if fixed_files == project.files:
        return Verdict({})
    if _would_fix_again(binary, scratch / "after", project):
        return Verdict(fixed_files, failure="a second run has more to fix")
    write(scratch / "before", project.files)
    write(scratch / "float64", agreement.in_float64(project.files))
    return _compare(project, fixed_files, scratch)


def _fix(command, folder):
    """What went wrong with hotfuse itself, if anything."""
    try:
        done = subprocess.run(
            command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=machines.PATIENCE_S
        )
    except subprocess.TimeoutExpired:
        return f"check did not end in {machines.PATIENCE_S} s"
    return (
        None if done.returncode in (0, 1) else f"check exited with {done.returncode}: {done.stderr.strip()}"
    )


def _would_fix_again(binary, folder, project):
    """A profile may hold a fix back, and says nothing of the fixed file."""
    if project.profiled_files:
        return False
    command = [binary, "check", ".", "--diff"]
    return (
        "\n+++ "
        in subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True).stdout
    )


def _profile(project, folder, trace):
    write(folder, project.profiled_files)
    _date(folder, project.profiled_files, seconds_from_now=-3600)
    (script,) = (folder / name for name in project.profiled_files if name.endswith("train.py"))
    return machines.profile(script.parent, project.machines[0].release, trace)


def _edit(project, folder):
    """Write the files that the profile did not see as they are now."""
    edited = {name: text for name, text in project.files.items() if project.profiled_files.get(name) != text}
    write(folder, edited)
    # No one edits a file in the second in which its profile ends.
    _date(folder, edited.keys() & project.profiled_files.keys(), seconds_from_now=60)


def _date(folder, names, seconds_from_now):
    moment = time.time() + seconds_from_now
    for name in names:
        os.utime(folder / name, (moment, moment))


def _compare(project, fixed_files, scratch):
    errors = []
    for machine in project.machines:
        old = machines.run(scratch / "before", machine, SEEDS[0])
        if isinstance(old, Raised):
            errors.append(old.message)
        elif found := _confirmed_difference(project, machine, old, scratch):
            return Verdict(fixed_files, failure=f"{machine}: {found.message}")
    return Verdict(fixed_files, raised_before=errors[0] if len(errors) == len(project.machines) else None)


def _confirmed_difference(project, machine, old, scratch):
    first = _difference(project, machine, SEEDS[0], old, scratch)
    if first is None or not first.may_be_rounding:
        return first
    for seed in SEEDS[1:]:
        old = machines.run(scratch / "before", machine, seed)
        if isinstance(old, Raised) or not _difference(project, machine, seed, old, scratch):
            return None
    return first


def _difference(project, machine, seed, old, scratch):
    tolerance = agreement.tolerance_of(project.files)
    new = machines.run(scratch / "after", machine, seed)
    found = agreement.difference(old, new, {}, tolerance, project.is_discrete)
    if found is None or not found.may_be_rounding:
        return found
    exact = machines.run(scratch / "float64", replace(machine, is_on_npu=False), seed)
    exact = {} if isinstance(exact, Raised) else exact
    return agreement.difference(old, new, exact, tolerance, project.is_discrete)
