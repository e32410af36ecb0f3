"""Runs either side of a case."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .case import Case, Unchecked, brief
from .inputs import Maker
from .optimizers import updates
from .tensors import HALVES, all_finite, tensors_in

MAX_SHAPES = 4
MAX_COMBINATIONS = 64


@dataclass
class Results:
    """By the names that messages use."""

    outputs: dict[str, Tensor]
    gradients: dict[str, Tensor | None]
    # The inputs that were changed in place, and those that an output shares its memory with.
    overwritten: set[str]
    aliased: set[str]

    def is_finite(self) -> bool:
        return all_finite({**self.outputs, **self.gradients})


class Trial:
    def __init__(self, case: Case, device: str) -> None:
        self.case, self.device = case, device
        self.names: dict[str, Any] = {"__name__": "hotfuse_case", "__package__": case.package}
        # Why each statement of the context failed. Many are not needed in the end.
        self.missing: list[str] = []
        sys.path[:0] = [os.path.abspath(folder) for folder in case.import_from]
        for statement in case.context:
            try:
                self.execute(statement)
            except (Exception, SystemExit) as error:
                self.missing.append(f"`{statement.splitlines()[0]}` fails here ({brief(error)})")
        self.execute(case.code)

    def execute(self, source: str) -> None:
        # Compiled with this file's `annotations` import, so that a helper's type hints are never evaluated.
        exec(compile(source, self.case.title, "exec"), self.names)

    def call(self, side: str, maker: Maker, arguments: dict[str, Any]) -> dict[str, Tensor]:
        with maker.in_its_autocast():
            result = self.names[side](**arguments)
        if isinstance(result, torch.optim.Optimizer):
            return {"the update": updates(result, is_scaled=maker.is_scaled)}
        return dict(tensors_in(result, "the result"))

    def passes_guard(self, maker: Maker) -> bool:
        if "guard" not in self.names:
            return True
        maker.copies = {}
        arguments = self.names["inputs"](maker)
        with maker.in_its_autocast(), torch.set_grad_enabled(self.case.checks_gradients):
            return bool(self.names["guard"](**arguments))

    def results(self, side: str, maker: Maker, seed: int = 0) -> Results:
        copies = maker.copies = {}
        arguments = self.names["inputs"](maker)
        versions = {name: copy._version for name, copy in copies.items()}
        torch.manual_seed(seed)
        with torch.set_grad_enabled(self.case.checks_gradients):
            outputs = self.call(side, maker, arguments)
        trained = {name: leaf for name, leaf in maker.leaves.items() if leaf.requires_grad}
        gradients = {}
        if self.case.checks_gradients and trained:
            found = backward(outputs, projections(outputs), list(trained.values()))
            for name, gradient in zip(trained, found):
                gradients[f"the gradient of `{name}`"] = None if gradient is None else gradient.cpu()
        bases = [output if output._base is None else output._base for output in outputs.values()]
        return Results(
            {name: output.detach().cpu() for name, output in outputs.items()},
            gradients,
            overwritten={name for name, copy in copies.items() if copy._version != versions[name]},
            aliased={name for name, copy in copies.items() if any(base is copy for base in bases)},
        )

    def makers(self) -> list[Maker]:
        """One for each set of shapes that the old code accepts, the most frequent first."""
        first = Maker(self.device)
        self.names["inputs"](first)
        counts, found, failure = first.n_seen, [], None
        lead = max(counts, key=counts.__getitem__, default="")
        for index in range(min(counts.get(lead, 1), MAX_SHAPES)):
            # The profile lists each operator's shapes apart. Those at the same position tend to go together.
            orders = [
                [index] if name == lead else sorted(range(count), key=lambda at: abs(at - index))
                for name, count in counts.items()
            ]
            combinations = list(itertools.islice(itertools.product(*orders), MAX_COMBINATIONS))
            halves = {leaf.dtype for leaf in first.leaves.values()} & HALVES
            for autocast, picks in itertools.product([None, *halves], combinations):
                maker = Maker(self.device, dict(zip(counts, picks)), autocast=autocast)
                try:
                    is_finite = self.results("old", maker).is_finite()
                    positive = maker.but(is_positive=True)
                    is_better = not is_finite and self.results("old", positive).is_finite()
                except Exception as error:
                    failure = failure or error
                    continue
                found.append(positive if is_better else maker)
                break
        if failure is not None and not found:
            self.raise_if_no_fault_of_the_code(failure)
            raise Unchecked(f"the old code does not run on inputs made from the profile ({brief(failure)})")
        return found

    def raise_if_no_fault_of_the_code(self, error: Exception) -> None:
        if isinstance(error, NameError) and self.missing:
            name = str(error).split("'")[1:2]
            raise Unchecked(next((why for why in self.missing if name and name[0] in why), self.missing[0]))
        if isinstance(error, (MemoryError, ImportError)) or "out of memory" in str(error):
            raise Unchecked(brief(error))
        is_npu_missing = "npu" in self.case.code and not self.device.startswith("npu")
        if is_npu_missing and isinstance(error, (NotImplementedError, AttributeError)):
            raise Unchecked(f"the new code needs an NPU, and this Python has none ({brief(error)})")

    def runner(self, side: str, maker: Maker, overwrites: bool) -> Callable[[], Any]:
        """One forward pass, and a backward pass if the profile had one."""
        maker.copies = {} if overwrites else None
        arguments = self.names["inputs"](maker)
        if maker.parameter_summary:
            optimizer = self.names[side](**arguments)
            updates(optimizer, n_steps=1)
            return optimizer.step
        trained = [leaf for leaf in maker.leaves.values() if leaf.requires_grad]
        weights = projections(self.call(side, maker, arguments))
        # Some inputs are computed from others, once for all runs.
        has_history = any(tensor.grad_fn for _, tensor in tensors_in(arguments, ""))

        def run() -> None:
            with torch.set_grad_enabled(self.case.times_backward):
                outputs = self.call(side, maker, self.names["inputs"](maker) if overwrites else arguments)
            if self.case.times_backward and trained:
                backward(outputs, weights, trained, keep=has_history)

        return run


def projections(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Random, since the gradient of a plain sum is zero through a softmax."""
    generator = torch.Generator().manual_seed(1 << 20)
    return {
        name: torch.randn(out.shape, generator=generator).to(out.detach()) for name, out in outputs.items()
    }


def backward(
    outputs: dict[str, Tensor], weights: dict[str, Tensor], leaves: list[Tensor], keep: bool = False
) -> list[Any]:
    names = [name for name, output in outputs.items() if output.requires_grad]
    if not names:
        return [None] * len(leaves)
    ends, starts = [outputs[name] for name in names], [weights[name] for name in names]
    return list(torch.autograd.grad(ends, leaves, starts, retain_graph=keep, allow_unused=True))
