"""Runs two ONNX models on the same random inputs, and prints the outcome as a line of JSON.

A later line overrides an earlier one, so that there is an outcome even if the runtime crashes.
"""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np
import onnxruntime

BATCHES = [1, 3]
# For the other dynamic axes. Models refuse some, so they are tried in turn.
LENGTHS = [7, 12, 64, 96, 224, 256, 1, 3, 16000, 8000]
PAST_LENGTH = 4
N_SEEDS = 2
MAX_ELEMENTS = 2**27
TYPES = {"float": "float32", "double": "float64"}


def say(outcome: str, **details: object) -> None:
    print(json.dumps({"outcome": outcome, **details}), flush=True)


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")


def load(path: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def size_of(name: object, axis: int, batch: int, length: int) -> int:
    """A decoder's mask has to be as long as its cache and its tokens together."""
    if "+" in str(name) or "total" in str(name):
        return PAST_LENGTH + length
    if "past" in str(name):
        return PAST_LENGTH
    return length if axis else batch


def made_up(session: Any, batch: int, length: int, seed: int) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    named: dict[object, int] = {}
    inputs = {}
    for wanted in session.get_inputs():
        shape = []
        for axis, size in enumerate(wanted.shape or []):
            if not isinstance(size, int) or size < 0:
                size = named.setdefault(size or (wanted.name, axis), size_of(size, axis, batch, length))
            shape.append(size)
        if np.prod(shape, dtype=float) > MAX_ELEMENTS:
            raise ValueError(f"`{wanted.name}` is too large")
        name = wanted.type[len("tensor(") : -1]
        dtype = np.dtype(TYPES.get(name, name))
        # Zeros and ones are in range as a mask and as an index; only tokens are known to go further.
        limit = 50 if "input_ids" in wanted.name else 2
        values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, limit, shape)
        inputs[wanted.name] = np.asarray(values).astype(dtype)
    return inputs


def largest_difference(before: Any, after: Any) -> float:
    """Raises ValueError if the difference is more than rounding."""
    if isinstance(before, (list, dict)):
        if len(before) != len(after):
            raise ValueError("has another length")
        keys = before if isinstance(before, dict) else range(len(before))
        return max((largest_difference(before[key], after[key]) for key in keys), default=0.0)
    before, after = np.asarray(before), np.asarray(after)
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        raise ValueError(f"is {after.dtype}{list(after.shape)} instead of {before.dtype}{list(before.shape)}")
    if before.dtype.kind != "f":
        if not np.array_equal(before, after):
            raise ValueError("has other values")
        return 0.0
    finite = np.isfinite(before)
    if not np.array_equal(before[~finite], after[~finite], equal_nan=True):
        raise ValueError("has other infinities or NaNs")
    expected, found = before[finite].astype(np.float64), after[finite].astype(np.float64)
    if not expected.size:
        return 0.0
    errors, sizes = np.abs(found - expected), np.abs(expected)
    # A mask's huge values must not excuse the errors of the others.
    typical = sizes[sizes < 1e4].max(initial=0.0)
    share = 1e-2 if before.dtype == np.float16 else 1e-4
    if not np.all(errors <= share * (np.maximum(sizes, typical) + 0.01)):
        raise ValueError(f"is off by up to {errors.max():.3g}")
    return float(errors.max())


def main(before_path: str, after_path: str) -> None:
    say("not_verified", reason="onnxruntime crashed on the original model")
    try:
        before = load(before_path)
    except Exception as error:
        return say("not_verified", reason=f"onnxruntime cannot load the original model ({brief(error)})")
    runs: list[tuple[dict[str, Any], Any]] = []
    refusal = ""
    lengths = LENGTHS
    for batch in BATCHES:
        for index, length in enumerate(lengths):
            try:
                feeds = [made_up(before, batch, length, len(runs) + seed) for seed in range(N_SEEDS)]
                runs += [(inputs, before.run(None, inputs)) for inputs in feeds]
            except Exception as error:
                refusal = refusal or brief(error)
            else:
                # The next batch gets another length, if the model takes one that is not far larger.
                lengths = [*lengths[index + 1 : index + 2], length]
                break
    if not runs:
        return say("not_verified", reason=f"the original model refuses random inputs ({refusal})")
    try:
        largest_difference(runs[0][1], before.run(None, runs[0][0]))
    except ValueError:
        return say("not_verified", reason="the original model's outputs are random")
    names = [output.name for output in before.get_outputs()]
    del before

    say("different", reason="onnxruntime crashed on it")
    try:
        after = load(after_path)
        results = [after.run(names, inputs) for inputs, _ in runs]
    except Exception as error:
        return say("different", reason=f"onnxruntime cannot run it ({brief(error)})")
    largest = 0.0
    for run, (_, expected) in enumerate(runs):
        for index, name in enumerate(names):
            try:
                largest = max(largest, largest_difference(expected[index], results[run][index]))
            except ValueError as error:
                return say("different", reason=f"output `{name}` {error}")
    say("equal", runtime=onnxruntime.__version__, n_runs=len(runs), max_abs_error=largest)


if __name__ == "__main__":
    main(*sys.argv[1:])
