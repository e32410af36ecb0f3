"""Counts the verdicts of `hotfuse compare` on unchanged code under a changing load, and on a regression.

.tools/venv/bin/python -m benchmarks.verdicts target/release/hotfuse
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "llama"
# Each step then lasts 30% longer, in Python or in an operator.
REGRESSION = """
import time

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

started = time.perf_counter()


def waste(*_):
    global started
    end = time.perf_counter() + 0.3 * (time.perf_counter() - started)
    while time.perf_counter() < end:
        {work}
    started = time.perf_counter()


register_optimizer_step_pre_hook(waste)
"""
WASTE = {"a pause": "time.sleep(0.001)", "more operators": "torch.ones(300, 300).cumsum(0).sort()"}


@contextlib.contextmanager
def load(n_processes: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(n_processes)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hotfuse", type=Path)
    binary = parser.parse_args().hotfuse.resolve()
    with tempfile.TemporaryDirectory() as folder:
        for name in ["model.py", "train.py"]:
            shutil.copy(EXAMPLE / name, folder)

        def hotfuse(*arguments: str) -> str:
            done = subprocess.run(
                [binary, *arguments], cwd=folder, capture_output=True, text=True, check=True
            )
            return done.stdout.strip()

        def record(n_spinners: int) -> str:
            with load(n_spinners):
                return hotfuse("record", "--", sys.executable, "train.py")

        def tell(title: str, pairs: list[tuple[str, str]]) -> None:
            reports = [json.loads(hotfuse("compare", *pair, "--format", "json")) for pair in pairs]
            changes = [report["totals"][0]["change"] for report in reports]
            verdicts = dict(collections.Counter(report["verdict"] for report in reports))
            print(f"{title}: step time from {min(changes):+.0%} to {max(changes):+.0%}; {verdicts}")

        n_cores = os.cpu_count() or 1
        loads = itertools.islice(itertools.cycle([0, 1, 0, n_cores]), 21)
        recordings = [record(n_spinners) for n_spinners in loads]
        tell("unchanged, loaded by turns", list(itertools.pairwise(recordings)))
        quiet = recordings[::2]
        tell("unchanged, quiet", list(itertools.combinations(quiet, 2)))

        script = Path(folder, "train.py")
        script.write_text(script.read_text().replace("import torch\n", "import torch\nimport waste\n", 1))
        for name, work in WASTE.items():
            Path(folder, "waste.py").write_text(REGRESSION.format(work=work))
            tell(f"30% slower by {name}", [(before, record(0)) for before in quiet[:5]])


if __name__ == "__main__":
    main()
