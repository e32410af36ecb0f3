"""A job's folder: the project before and after tuning, and the processes that run in them."""

import json
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.tuning.comparison import Comparison, Run, Side
from benchmarks.tuning.jobs import Job

PROBE = Path(__file__).with_name("probe.py")
N_PAIRS = 3
N_LOG_LINES_SHOWN = 20


@dataclass(frozen=True)
class Tuning:
    """All that the table takes from tune itself."""

    kept_rules: list[str]
    minutes: float


@dataclass(frozen=True)
class Workspace:
    job: Job
    folder: Path
    python: Path

    @property
    def before(self) -> Path:
        return self.folder / "before"

    @property
    def after(self) -> Path:
        return self.folder / "after"

    def make_projects(self, checkouts: Path | None) -> None:
        for project in [self.before, self.after]:
            if project.exists():
                shutil.rmtree(project)
        self.job.make_project(self.before, checkouts)
        shutil.copytree(self.before, self.after)

    def tune(self, hotfuse: Path, budget: str) -> Tuning:
        options = ["--apply", "--format", "json", "--budget", budget]
        start = time.perf_counter()
        report = self.run(
            "tune", [hotfuse, "tune", *options, "--", self.python, *self.job.command], self.after
        )
        minutes = (time.perf_counter() - start) / 60

        (self.folder / "tune.json").write_text(report)
        candidates = json.loads(report)["candidates"]
        return Tuning([candidate["rule"] for candidate in candidates if candidate["kept"]], minutes)

    def compare(self) -> Comparison:
        """The two sides take turns, so that a change in the machine's load reaches both."""
        before, after = [], []
        for pair_idx in range(N_PAIRS):
            before.append(self.probe(self.before, pair_idx))
            after.append(self.probe(self.after, pair_idx))
        return Comparison(Side(before), Side(after))

    def probe(self, project: Path, pair_idx: int) -> Run:
        name = f"{project.name}-{pair_idx + 1}"
        out = self.folder / f"{name}.json"
        out.unlink(missing_ok=True)
        self.run(name, [self.python, PROBE, out, self.job.step, *self.job.command], project)
        return Run(**json.loads(out.read_text()))

    def run(self, name: str, command: list[str | Path], project: Path) -> str:
        """Returns the command's output, and keeps its errors in the log of that name."""
        environment = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        log = self.folder / f"{name}.log"
        with log.open("wb") as errors:
            done = subprocess.run(
                command, cwd=project, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
            )
        if done.returncode != 0:
            ending = log.read_text(errors="replace").splitlines()[-N_LOG_LINES_SHOWN:]
            raise ChildProcessError("\n".join([f"{name} exited with {done.returncode}:", *ending]))
        return done.stdout
