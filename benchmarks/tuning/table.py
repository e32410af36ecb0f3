"""The Markdown table of the manual."""

from collections import Counter

from benchmarks.tuning.comparison import Comparison
from benchmarks.tuning.jobs import Job
from benchmarks.tuning.workspace import Tuning

HEADER = (
    "| Job | Kept | Step, ms | Speed-up | Spread | Activation memory, MiB | Largest change of a loss "
    "| Tuning, minutes |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|"
)


def row(job: Job, tuning: Tuning, comparison: Comparison) -> str:
    before, after = comparison.before, comparison.after
    is_noise = not (comparison.is_faster or comparison.is_slower)
    cells = [
        job.title,
        kept(tuning.kept_rules),
        f"{before.step_seconds * 1000:.0f} → {after.step_seconds * 1000:.0f}",
        f"{comparison.speedup:.2f}×" + (" (noise)" if is_noise else ""),
        f"{before.spread:.0%}",
        memory(before.activation_bytes, after.activation_bytes),
        f"{comparison.loss_change:.0e}" if comparison.loss_change else "0",
        f"{tuning.minutes:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def kept(rules: list[str]) -> str:
    names = [f"`{rule}`" + (f" ({count})" if count > 1 else "") for rule, count in Counter(rules).items()]
    return ", ".join(names) or "nothing"


def memory(before: int, after: int) -> str:
    percent = round(100 * (after / before - 1))
    return f"{before / 2**20:.0f} → {after / 2**20:.0f}" + (f" ({percent:+}%)" if percent else "")
