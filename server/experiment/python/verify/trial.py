"""Runs one side of a case: its `old` function, or its `new` one."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .case import Case, Unchecked, brief
from .compilation import compiling_strictly, is_compiler_missing
from .inputs import InputMaker
from .kernels import load_kernels
from .optimizers import updates
from .tensors import HALVES, all_finite, tensors_in

# The most sets of input shapes to compare on, and the most attempts at finding each set.
MAX_SHAPES = 4
MAX_COMBINATIONS = 64


@dataclass
class Results:
    """What one side computed. The keys are the names that messages use."""

    outputs: dict[str, Tensor]
    gradients: dict[str, Tensor | None]
    # The inputs that the code changed in place.
    overwritten: set[str]
    # The inputs that share their memory with an output.
    aliased: set[str]

    def is_finite(self) -> bool:
        return all_finite({**self.outputs, **self.gradients})


class Trial:
    def __init__(self, case: Case, device: str) -> None:
        self.case = case
        self.device = device
        # The globals of the case's code.
        self.names: dict[str, Any] = {"__name__": "hotfuse_case", "__package__": case.package}
        # Why statements of the context failed. A failure only matters if the code needs the name.
        self.context_failures: list[str] = []
        sys.path[:0] = [os.path.abspath(folder) for folder in case.import_from]
        for statement in case.context:
            try:
                self.execute(statement)
            except (Exception, SystemExit) as error:
                self.context_failures.append(f"`{statement.splitlines()[0]}` fails here ({brief(error)})")
        self.kernels = load_kernels(case)
        self.names.update(self.kernels)
        self.execute(case.code)

    def execute(self, source: str) -> None:
        # `compile` inherits this file's `annotations` import, so type hints are never evaluated.
        with compiling_strictly(source):
            exec(compile(source, self.case.title, "exec"), self.names)

    def fresh_arguments(self, maker: InputMaker) -> dict[str, Any]:
        """The keyword arguments of either side, as copies that the code may overwrite."""
        maker.copies = {}
        return self.names["inputs"](maker)

    def call(self, side: str, maker: InputMaker, arguments: dict[str, Any]) -> dict[str, Tensor]:
        with maker.autocast_context():
            result = self.names[side](**arguments)
        if isinstance(result, torch.optim.Optimizer):
            return {"the update": updates(result, is_scaled=maker.is_scaled)}
        return dict(tensors_in(result, "the result"))

    def passes_guard(self, maker: InputMaker) -> bool:
        if "guard" not in self.names:
            return True
        arguments = self.fresh_arguments(maker)
        with maker.autocast_context(), torch.set_grad_enabled(self.case.checks_gradients):
            return bool(self.names["guard"](**arguments))

    def results(self, side: str, maker: InputMaker, seed: int = 0) -> Results:
        copies: dict[str, Tensor] = {}
        maker.copies = copies
        arguments = self.names["inputs"](maker)
        # A tensor's `_version` goes up with each change in place.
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

    def makers(self) -> list[InputMaker]:
        """A maker for each recorded set of shapes that the old code accepts, commonest first."""
        probe = InputMaker(self.device)
        self.names["inputs"](probe)
        n_shapes = max(probe.n_recorded_shapes.values(), default=1)
        found = []
        first_failure = None
        for shape_index in range(min(n_shapes, MAX_SHAPES)):
            for maker in self.candidate_makers(probe, shape_index):
                try:
                    found.append(self.with_finite_results(maker))
                    break
                except Exception as error:
                    first_failure = first_failure or error
        if first_failure is not None and not found:
            self.raise_if_environment_is_at_fault(first_failure)
            reason = brief(first_failure)
            raise Unchecked(f"the old code does not run on inputs made from the profile ({reason})")
        return found

    def candidate_makers(self, probe: InputMaker, shape_index: int) -> Iterator[InputMaker]:
        """Guesses which recorded shapes go together, the likeliest combination first.

        The profile lists each input's shapes separately. The input with the most shapes gets the one
        at `shape_index`, and the others start with those nearest to the same position.
        """
        counts = probe.n_recorded_shapes
        most_varied = max(counts, key=counts.__getitem__, default="")
        choices = []
        for name, count in counts.items():
            if name == most_varied:
                choices.append([shape_index])
            else:
                choices.append(sorted(range(count), key=lambda index: abs(index - shape_index)))
        combinations = list(itertools.islice(itertools.product(*choices), MAX_COMBINATIONS))
        # Inputs of mixed precision may only work together under the autocast that produced them.
        halves = {leaf.dtype for leaf in probe.leaves.values()} & HALVES
        for autocast in [None, *halves]:
            for picks in combinations:
                yield InputMaker(self.device, dict(zip(counts, picks)), autocast=autocast)

    def with_finite_results(self, maker: InputMaker) -> InputMaker:
        """Switches to positive inputs if the old code needs them, as a logarithm does."""
        if self.results("old", maker).is_finite():
            return maker
        positive = maker.variant(is_positive=True)
        return positive if self.results("old", positive).is_finite() else maker

    def raise_if_environment_is_at_fault(self, error: Exception) -> None:
        """Raises `Unchecked` if `error` is the fault of this machine or Python, not of the fix."""
        if isinstance(error, NameError) and self.context_failures:
            # The message is "name 'x' is not defined". The statement that mentions `x` is to blame.
            name = str(error).partition("'")[2].partition("'")[0]
            blamed = (failure for failure in self.context_failures if name in failure)
            raise Unchecked(next(blamed, self.context_failures[0]))
        if isinstance(error, (MemoryError, ImportError)) or "out of memory" in str(error):
            raise Unchecked(brief(error))
        if is_compiler_missing(error):
            raise Unchecked(f"`torch.compile` does not work here ({brief(error)})")
        is_npu_missing = "npu" in self.case.code and not self.device.startswith("npu")
        if is_npu_missing and isinstance(error, (NotImplementedError, AttributeError)):
            raise Unchecked(f"the new code needs an NPU, and this Python has none ({brief(error)})")

    def runner(self, side: str, maker: InputMaker, overwrites: bool) -> Callable[[], Any]:
        """The work to time: an optimizer's step, or the passes that the profile had."""
        maker.copies = {} if overwrites else None
        arguments = self.names["inputs"](maker)
        if maker.parameter_summary:
            optimizer = self.names[side](**arguments)
            updates(optimizer, n_steps=1)
            return optimizer.step
        trained = [leaf for leaf in maker.leaves.values() if leaf.requires_grad]
        weights = projections(self.call(side, maker, arguments))
        # An input that is computed from other inputs has a graph, which all runs must share.
        has_history = any(tensor.grad_fn for _, tensor in tensors_in(arguments, ""))

        def run() -> None:
            with torch.set_grad_enabled(self.case.times_backward):
                outputs = self.call(side, maker, self.names["inputs"](maker) if overwrites else arguments)
            if self.case.times_backward and trained:
                backward(outputs, weights, trained, retain_graph=has_history)

        return run


def projections(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Random weights for the outputs. A plain sum would not do: a softmax gives it no gradient."""
    generator = torch.Generator().manual_seed(1 << 20)
    return {
        name: torch.randn(out.shape, generator=generator).to(out.detach()) for name, out in outputs.items()
    }


def backward(
    outputs: dict[str, Tensor], weights: dict[str, Tensor], leaves: list[Tensor], retain_graph: bool = False
) -> list[Any]:
    names = [name for name, output in outputs.items() if output.requires_grad]
    if not names:
        return [None] * len(leaves)
    roots = [outputs[name] for name in names]
    root_gradients = [weights[name] for name in names]
    return list(
        torch.autograd.grad(roots, leaves, root_gradients, retain_graph=retain_graph, allow_unused=True)
    )
