"""Runs two ONNX models on the same random inputs at many sizes, and reports whether their outputs agree.

Each message is a line of JSON, and a later outcome overrides an earlier one. So there is an outcome even if
the runtime crashes. The original's outputs are kept in files beside this script, so that a second start can
continue after the sizes that caused the crash.
"""

from __future__ import annotations

import hashlib
import json
import pickle
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

BATCHES = [1, 3]
# The sizes for the other dynamic axes. A model may refuse some of them, so they are tried in turn.
LENGTHS = [7, 12, 64, 96, 224, 256, 1, 3, 16000, 8000]
PAST_LENGTH = 4
# How much longer an axis is made than the other axes of the same name.
SURPLUS = 2
MAX_VARIATIONS = 150
# If more inputs than this differ only in a number, as a cache's layers do, only the first is varied alone.
MAX_SIBLINGS = 3
N_USUAL_SEEDS = 2
MAX_ELEMENTS = 2**27
TYPES = {"float": "float32", "double": "float64"}


class Axis(NamedTuple):
    """A dynamic axis of an input. Its name may be empty."""

    input: str
    position: int
    name: str


class Mismatch(Exception):
    """Two outputs differ by more than rounding."""


@dataclass
class Trial:
    sizes: dict[Axis, int]
    # The trial whose sizes this one varies.
    base: Trial | None = None
    # A `SizeOutcome` of onnx.rs. Empty until the trial has one.
    outcome: str = ""

    def seeds(self) -> range:
        return range(1 if self.base else N_USUAL_SEEDS)

    def file(self) -> Path:
        """Holds the original's outputs, or the text of its refusal."""
        return Path(__file__).with_name(hashlib.sha256(repr(self.sizes).encode()).hexdigest())

    def label(self, base: Trial | None = None) -> str:
        """The sizes that differ from those of `base`, such as `batch=0 mask[1]=9`."""
        changed = [axis for axis, size in self.sizes.items() if not base or base.sizes[axis] != size]
        return " ".join(dict.fromkeys(f"{self.subject(axis)}={self.sizes[axis]}" for axis in changed))

    def subject(self, axis: Axis) -> str:
        """The shortest way to name `axis`, together with others only if all of those have its size."""
        unlike = [other for other, size in self.sizes.items() if size != self.sizes[axis]]
        if axis.name and all(other.name != axis.name for other in unlike):
            return axis.name
        stem = re.split(r"\d", axis.input)[0]
        kin = [
            other for other in self.sizes if other.input.startswith(stem) and other.position == axis.position
        ]
        if len(kin) > 2 and not set(kin) & set(unlike):
            return f"{stem}*[{axis.position}]"
        return f"{axis.input}[{axis.position}]"


def say(outcome: str, **details: object) -> None:
    print("@hotfuse", json.dumps({"outcome": outcome, **details}), flush=True)


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")


def load(path: str, *, reuses_memory: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = reuses_memory
    options.enable_mem_reuse = reuses_memory
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def dynamic_axes(session: Any) -> list[Axis]:
    return [
        Axis(wanted.name, position, size if isinstance(size, str) else "")
        for wanted in session.get_inputs()
        for position, size in enumerate(wanted.shape or [])
        if not isinstance(size, int) or size <= 0
    ]


def sizes_by_axis_names(axes: list[Axis], batch: int, length: int) -> dict[Axis, int]:
    """One size for each name. A decoder's mask has to be as long as its cache and its tokens together."""
    named: dict[object, int] = {}
    for axis in axes:
        if "+" in axis.name or "total" in axis.name:
            size = PAST_LENGTH + length
        elif "past" in axis.name:
            size = PAST_LENGTH
        else:
            size = length if axis.position else batch
        named.setdefault(axis.name or axis, size)
    return {axis: named[axis.name or axis] for axis in axes}


def sizes_by_input_names(axes: list[Axis], batch: int, length: int) -> dict[Axis, int]:
    """For a decoder that gives one name to the lengths of its cache, its tokens and its mask."""
    sizes = {}
    for axis in axes:
        if axis.position == 0:
            sizes[axis] = batch
        elif re.search("past|cache", axis.input) and "position" not in axis.input:
            sizes[axis] = PAST_LENGTH
        elif "mask" in axis.input:
            sizes[axis] = PAST_LENGTH + length
        else:
            sizes[axis] = length
    return sizes


def groups_of(axes: list[Axis]) -> list[tuple[Axis, ...]]:
    """The axes that may have to change together. Those that matter most come first."""
    by_name: dict[object, list[Axis]] = {}
    by_place: dict[object, list[Axis]] = {}
    siblings: dict[object, list[Axis]] = {}
    for axis in axes:
        by_name.setdefault(axis.name or axis, []).append(axis)
        by_place.setdefault((axis.name, axis.position), []).append(axis)
        siblings.setdefault((re.sub(r"\d+|key|value", "", axis.input), axis.position), []).append(axis)
    parts = list(siblings.values())
    firsts = []
    for family in siblings.values():
        if len(family) <= MAX_SIBLINGS:
            parts += [[axis] for axis in family]
        else:
            firsts.append(family[:1])
    rests = [[axis for axis in by_name[part[0].name or part[0]] if axis not in part] for part in parts]
    groups = [*by_name.values(), axes, *by_place.values(), *parts, *firsts, *rests]
    return list(dict.fromkeys(tuple(group) for group in groups if group))


def variations(usual: dict[Axis, int]) -> Iterator[list[dict[Axis, int]]]:
    """Sizes with each group of axes at 0, at 1, and longer than the rest.

    Each list holds the ways to make one such change, to be tried in turn until the model accepts one.
    """
    longest = max(usual.values(), default=0)
    for group in groups_of(list(usual)):
        own = usual[group[0]]
        for size in [0, 1, own + SURPLUS]:
            sizes = {**usual, **dict.fromkeys(group, size)}
            # The longest axes may be a sum of others, as a decoder's mask is.
            totals = [axis for axis in usual if usual[axis] == longest > own and axis not in group]
            if totals and group[0].position:
                yield [sizes, {**sizes, **dict.fromkeys(totals, longest + size - own)}]
            else:
                yield [sizes]


def shapes_of(session: Any, trial: Trial) -> dict[str, list[int]]:
    shapes = {wanted.name: list(wanted.shape or []) for wanted in session.get_inputs()}
    for axis, size in trial.sizes.items():
        shapes[axis.input][axis.position] = size
    return shapes


def made_up(session: Any, trial: Trial, seed: int) -> dict[str, Any]:
    random = np.random.default_rng([seed, *trial.sizes.values()])
    shapes = shapes_of(session, trial)
    inputs = {}
    for wanted in session.get_inputs():
        shape = shapes[wanted.name]
        if np.prod(shape, dtype=float) > MAX_ELEMENTS:
            raise ValueError(f"`{wanted.name}` is too large")
        name = wanted.type[len("tensor(") : -1]
        dtype = np.dtype(TYPES.get(name, name))
        # Zeros and ones are valid both as a mask and as indices. Only token ids are known to allow more.
        limit = 50 if "input_ids" in wanted.name else 2
        values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, limit, shape)
        inputs[wanted.name] = np.asarray(values).astype(dtype)
    return inputs


def outputs_of(session: Any, trial: Trial) -> list[dict[str, Any]]:
    """The model's outputs for each seed, by their names."""
    names = [output.name for output in session.get_outputs()]
    runs = [session.run(names, made_up(session, trial, seed)) for seed in trial.seeds()]
    return [{name: run[index] for index, name in enumerate(names)} for run in runs]


def recorded(trial: Trial) -> Any:
    return pickle.loads(trial.file().read_bytes())


def accepts(original: Any, trial: Trial, trials: list[Trial]) -> bool:
    """Records the original's outputs and lists the trial, unless its sizes have been tried."""
    for earlier in trials:
        if earlier.sizes == trial.sizes:
            return earlier.outcome != "refused"
    if not trial.file().exists():
        trial.file().write_bytes(pickle.dumps("onnxruntime crashed"))
        result: object
        try:
            result = outputs_of(original, trial)
        except Exception as error:
            result = brief(error)
        trial.file().write_bytes(pickle.dumps(result))
    if isinstance(recorded(trial), str):
        trial.outcome = "refused"
    trials.append(trial)
    return trial.outcome != "refused"


def try_usual_sizes(original: Any) -> list[Trial]:
    axes = dynamic_axes(original)
    trials: list[Trial] = []
    for sizes_by in [sizes_by_axis_names, sizes_by_input_names]:
        lengths = LENGTHS
        for batch in BATCHES:
            for index, length in enumerate(lengths):
                if accepts(original, Trial(sizes_by(axes, batch, length)), trials):
                    # The next batch gets another length, if the model takes one that is not far larger.
                    lengths = [*lengths[index + 1 : index + 2], length]
                    break
        if any(trial.outcome != "refused" for trial in trials):
            break
    return trials


def try_variations(original: Any, base: Trial, trials: list[Trial]) -> None:
    limit = len(trials) + MAX_VARIATIONS
    for ways in variations(base.sizes):
        for sizes in ways:
            if len(trials) >= limit:
                return
            if accepts(original, Trial(sizes, base), trials):
                break


def largest_difference(before: Any, after: Any) -> float:
    if isinstance(before, (list, dict)):
        if len(before) != len(after):
            raise Mismatch("has another length")
        keys = before if isinstance(before, dict) else range(len(before))
        return max((largest_difference(before[key], after[key]) for key in keys), default=0.0)
    before, after = np.asarray(before), np.asarray(after)
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        raise Mismatch(f"is {after.dtype}{list(after.shape)} instead of {before.dtype}{list(before.shape)}")
    if before.dtype.kind != "f":
        if not np.array_equal(before, after):
            raise Mismatch("has other values")
        return 0.0
    finite = np.isfinite(before)
    if not np.array_equal(before[~finite], after[~finite], equal_nan=True):
        raise Mismatch("has other infinities or NaNs")
    expected, found = before[finite].astype(np.float64), after[finite].astype(np.float64)
    if not expected.size:
        return 0.0
    errors, sizes = np.abs(found - expected), np.abs(expected)
    # A mask's huge values must not widen the tolerance for the other elements.
    typical = sizes[sizes < 1e4].max(initial=0.0)
    share = 1e-2 if before.dtype == np.float16 else 1e-4
    if not np.all(errors <= share * (np.maximum(sizes, typical) + 0.01)):
        raise Mismatch(f"is off by up to {errors.max():.3g}")
    return float(errors.max())


def difference_from_original(session: Any, trial: Trial) -> float:
    try:
        found = outputs_of(session, trial)
    except Exception as error:
        raise Mismatch(f"onnxruntime cannot run it ({brief(error)})") from error
    largest = 0.0
    for seed, outputs in enumerate(recorded(trial)):
        for name, expected in outputs.items():
            try:
                largest = max(largest, largest_difference(expected, found[seed][name]))
            except Mismatch as mismatch:
                raise Mismatch(f"output `{name}` {mismatch}") from mismatch
    return largest


def is_repeatable(original: Any, trial: Trial) -> bool:
    try:
        difference_from_original(original, trial)
    except Mismatch:
        return False
    return True


def compare(before_path: str, after_path: str, trials: list[Trial]) -> None:
    say("different", reason="onnxruntime crashed on it")
    try:
        tuned = load(after_path)
    except Exception as error:
        return say("different", reason=f"onnxruntime cannot run it ({brief(error)})")
    largest = 0.0
    for trial in trials:
        if trial.outcome == "refused":
            continue
        where = f" at {trial.label()}" if trial.sizes else ""
        say("different", reason=f"onnxruntime crashed on it{where}")
        try:
            largest = max(largest, difference_from_original(tuned, trial))
            trial.outcome = "equal"
        except Mismatch as mismatch:
            say("different", reason=f"{mismatch}{where}")
            # Given an empty tensor that does not fit, some kernels leave their result uninitialised.
            has_empty_input = 0 in trial.sizes.values()
            if not has_empty_input or is_repeatable(load(before_path, reuses_memory=False), trial):
                return None
            trial.outcome = "undefined"
    # One message for each trial keeps the lines short enough for hotfuse, even with hundreds of inputs.
    for trial in trials:
        listed = {
            "label": trial.label(trial.base),
            "is_variation": trial.base is not None,
            "shapes": shapes_of(tuned, trial),
            "outcome": trial.outcome,
        }
        say("trial", trial=listed)
    n_runs = sum(len(trial.seeds()) for trial in trials if trial.outcome == "equal")
    say("equal", runtime=onnxruntime.__version__, n_runs=n_runs, max_abs_error=largest)


def main(before_path: str, after_path: str) -> None:
    say("not_verified", reason="onnxruntime crashed on the original model")
    try:
        original = load(before_path)
    except Exception as error:
        return say("not_verified", reason=f"onnxruntime cannot load the original model ({brief(error)})")
    say("trying")
    trials = try_usual_sizes(original)
    accepted = [trial for trial in trials if trial.outcome != "refused"]
    if not accepted:
        return say("not_verified", reason=f"the original model refuses random inputs ({recorded(trials[0])})")
    if not is_repeatable(original, accepted[0]):
        return say("not_verified", reason="the original model's outputs are random")
    try_variations(original, accepted[-1], trials)
    del original
    compare(before_path, after_path, trials)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        say("not_verified", reason=f"the original's outputs cannot be stored ({brief(error)})")
