"""Runs a script for a few steps, and writes their times, results and memory as JSON.

Usage: python probe.py OUT update|generate SCRIPT [ARGUMENT...]

This runs in the job's Python. It imports nothing of hotfuse, so a fault in tune's measuring cannot hide here.
"""

import itertools
import json
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.profiler import ProfilerActivity, profile, record_function

N_WARM_UP_STEPS = 4
N_TIMED_STEPS = 10
LAST_STEP_MARK = "last step"


class Probe:
    """Times the steps after the warm-up, and then runs two more under the profiler.

    The profiler misses the freeing of blocks that are older than itself, so only the second of those counts.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.step_ends: list[float] = []
        self.losses: list[float] = []
        self.tokens: list[int] = []
        self.profiler = profile(activities=[ProfilerActivity.CPU], profile_memory=True)

    def end_step(self) -> None:
        self.step_ends.append(time.perf_counter())
        n_profiled_steps = len(self.step_ends) - N_WARM_UP_STEPS - N_TIMED_STEPS
        if n_profiled_steps == 0:
            self.profiler.start()
        elif n_profiled_steps == 1:
            with record_function(LAST_STEP_MARK):
                pass
        elif n_profiled_steps == 2:
            self.profiler.stop()
            self.write()
            sys.exit(0)

    def write(self) -> None:
        ends = self.step_ends[N_WARM_UP_STEPS - 1 : N_WARM_UP_STEPS + N_TIMED_STEPS]
        run = {
            "step_seconds": [end - start for start, end in itertools.pairwise(ends)],
            "losses": self.losses,
            "tokens": self.tokens,
            "activation_bytes": self.activation_bytes(),
        }
        self.out.write_text(json.dumps(run))

    def activation_bytes(self) -> int:
        """How far tensors' memory rose in the last step, above what stays alive from step to step."""
        trace = self.out.with_suffix(".trace.json")
        self.profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_bytes())["traceEvents"]
        trace.unlink()

        start = next(event["ts"] for event in events if event.get("name") == LAST_STEP_MARK)
        allocations = [event for event in events if event.get("name") == "[memory]" and event["ts"] >= start]
        allocations.sort(key=lambda event: event["ts"])
        levels = list(itertools.accumulate((event["args"]["Bytes"] for event in allocations), initial=0))
        return max(levels) - min(levels)


def watch_updates(probe: Probe) -> None:
    """A step ends with the optimizer's, and its loss is the tensor that `backward` was called on."""
    backward: Callable[..., None] = Tensor.backward

    def watched(loss: Tensor, *arguments: Any, **options: Any) -> None:
        probe.losses.append(loss.item())
        backward(loss, *arguments, **options)

    Tensor.backward = watched  # type: ignore[assignment]
    register_optimizer_step_post_hook(lambda *_: probe.end_step())


def watch_generate(probe: Probe) -> None:
    """A step is a call of `generate`.

    Tokens survive a fairly large error in the logits, so each token's logit stands in for a loss.
    """
    from transformers import GenerationMixin

    generate = GenerationMixin.generate

    def note_best(_tokens: Tensor, logits: Tensor) -> Tensor:
        probe.losses.extend(logits.amax(-1).tolist())
        return logits

    def watched(*arguments: Any, **options: Any) -> Tensor:
        texts = generate(*arguments, **options, logits_processor=[note_best])
        probe.tokens.extend(texts.flatten().tolist())
        probe.end_step()
        return texts

    GenerationMixin.generate = watched


def main() -> None:
    _, out, step, *sys.argv = sys.argv
    script = Path(sys.argv[0]).absolute()
    sys.path[0] = str(script.parent)

    watch = {"update": watch_updates, "generate": watch_generate}[step]
    watch(Probe(Path(out)))
    runpy.run_path(str(script), run_name="__main__")
    sys.exit(f"{script} ended before enough steps were measured")


if __name__ == "__main__":
    main()
