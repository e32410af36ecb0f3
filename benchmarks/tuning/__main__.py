"""Runs `hotfuse tune` on six jobs that others wrote, measures each again, and prints a Markdown table.

Exits with 1 if a job's results changed or it became slower, and with 2 if a job could not be measured.
"""

import argparse
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import HOTFUSE
from benchmarks.tuning import table
from benchmarks.tuning.jobs import JOBS, Job
from benchmarks.tuning.workspace import Tuning, Workspace

# A process that failed, a file that a checkout lacks, or a report that cannot be read.
JOB_ERRORS = (OSError, LookupError, ValueError)


def main() -> int:
    arguments = parse_arguments()
    jobs = [job for job in JOBS if job.name in arguments.only and is_available(job, arguments.checkouts)]
    if not jobs:
        return 2

    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute()
        workspaces = [Workspace(job, folder / job.name, arguments.python) for job in jobs]
        with ThreadPoolExecutor(arguments.parallel) as pool:
            tunings = list(pool.map(lambda workspace: tune(workspace, arguments), workspaces))

        # The table's times are taken with nothing else running, however many jobs were tuned at once.
        print(table.HEADER, flush=True)
        return max(
            print_row(workspace, tuning) if tuning else 2
            for workspace, tuning in zip(workspaces, tunings, strict=True)
        )


def parse_arguments() -> argparse.Namespace:
    names = [job.name for job in JOBS]
    parser = argparse.ArgumentParser(prog="scripts/tune-table", description=__doc__)
    add = parser.add_argument
    add("--hotfuse", type=program, default=str(HOTFUSE), metavar="BIN", help="default: the release build")
    add(
        "--python",
        type=program,
        default=sys.executable,
        metavar="EXE",
        help="a Python with the packages in benchmarks/tuning/requirements.txt",
    )
    add("--checkouts", type=Path, metavar="DIR", help="a folder that holds the repositories nanoGPT and DiT")
    add("--only", nargs="+", choices=names, default=names, metavar="JOB", help=", ".join(names))
    add("--budget", default="5", metavar="MINUTES", help="tune's budget for each job (default: 5)")
    add("--parallel", type=int, default=2, metavar="N", help="how many jobs to tune at once (default: 2)")
    add("--keep", type=Path, metavar="DIR", help="keep projects and logs in DIR/JOB, replacing earlier ones")
    arguments = parser.parse_args()
    if arguments.parallel < 1:
        parser.error("--parallel must be at least 1")
    return arguments


def program(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    # Resolving links would lead out of a virtual environment.
    return Path(found).absolute()


def is_available(job: Job, checkouts: Path | None) -> bool:
    if job.checkout is None or (checkouts and (checkouts / job.checkout.folder_name).is_dir()):
        return True
    tell(job, f"skipped, as it needs --checkouts with a folder that holds {job.checkout.folder_name}")
    return False


def tune(workspace: Workspace, arguments: argparse.Namespace) -> Tuning | None:
    tell(workspace.job, "tuning")
    try:
        workspace.make_projects(arguments.checkouts)
        return workspace.tune(arguments.hotfuse, arguments.budget)
    except JOB_ERRORS as error:
        tell(workspace.job, f"not tuned: {error}")
        return None


def print_row(workspace: Workspace, tuning: Tuning) -> int:
    """Returns the exit status that this job calls for."""
    try:
        comparison = workspace.compare()
    except JOB_ERRORS as error:
        tell(workspace.job, f"not measured: {error}")
        return 2

    print(table.row(workspace.job, tuning, comparison), flush=True)
    faults = comparison.faults()
    for fault in faults:
        tell(workspace.job, fault)
    return 1 if faults else 0


def tell(job: Job, message: str) -> None:
    # One write keeps the lines of two threads apart.
    sys.stderr.write(f"{job.name}: {message}\n")


sys.exit(main())
