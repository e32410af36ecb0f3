"""Decides whether the new code computes what the old code does."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .case import Differs, Unchecked, brief
from .inputs import Maker
from .tensors import HALVES, TOLERANCE, distance, dtype_name, is_close, largest, size, tensors_in
from .trial import Results, Trial

# Small inputs show a wrong epsilon, and large ones a wrong clamp. Each has the least tolerance that it needs.
OTHER_SCALES = {1e-3: 0.0, 6.0: 0.0, 30.0: 3e-2}
# A kernel that is made for half precision may not give all of float32's.
WIDENED_TOLERANCE = 2e-4


class Judge:
    """Its methods raise `Differs` or `Unchecked`."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.max_error = 0.0
        self.max_gradient_error: float | None = None
        self.overwrites = False
        # Differences that the code around the fix may or may not notice.
        self.caveats: list[str] = []

    def examine(self, makers: list[Maker]) -> None:
        for maker in makers:
            self.compare_as_recorded(maker)
        if not any(self.trial.passes_guard(maker) for maker in makers):
            raise Unchecked("its guard keeps the old code for the inputs that the profile saw")
        maker, least_tolerance = makers[0], 0.0
        self.compare_variant(maker.but(is_strided=True), "on inputs that are not contiguous")
        self.compare_randomness(maker.but(is_training=True))
        if any(leaf.dtype in HALVES for leaf in maker.leaves.values()):
            # Half precision rounds so coarsely that it hides a slightly wrong formula.
            maker, least_tolerance = maker.but(precision=torch.float32, autocast=None), WIDENED_TOLERANCE
            if not self.keeps_precision(maker):
                return
            self.compare_variant(maker, "in float32", least_tolerance)
        for scale, tolerance in OTHER_SCALES.items():
            where = f"on inputs of size {scale:g}"
            self.compare_variant(maker.but(scale=scale), where, max(tolerance, least_tolerance))

    def compare_as_recorded(self, maker: Maker) -> None:
        old = self.trial.results("old", maker)
        if not old.outputs:
            raise Unchecked("the code gives no tensor")
        if all(output.isnan().all() for output in old.outputs.values()):
            raise Unchecked("the old code gives no numbers on random inputs")
        new = self.new_results(maker, old)
        self.note(old, new)
        self.compare(maker, old, new)

    def compare_variant(self, maker: Maker, where: str, least_tolerance: float = 0.0) -> bool:
        """On inputs that the profile did not see. False if the old code cannot take them."""
        try:
            old = self.trial.results("old", maker)
        except Exception:
            return False
        if not old.is_finite():
            return False
        try:
            self.compare(maker, old, self.new_results(maker, old), least_tolerance)
        except Differs as difference:
            raise Differs(f"{difference}, {where}") from None
        return True

    def compare_randomness(self, maker: Maker) -> None:
        """Two kernels drop different elements, but either both sides drop some or neither does."""
        try:
            by_old, by_new = (self.is_random(side, maker) for side in ("old", "new"))
        except Exception:
            return
        if by_old != by_new:
            raise Differs(f"in training, only the {'old' if by_old else 'new'} code draws random numbers")

    def is_random(self, side: str, maker: Maker) -> bool:
        first, second = (self.trial.results(side, maker, seed).outputs for seed in (0, 1))
        return not all(is_close(first[name], second[name], tolerance_of(first[name])) for name in first)

    def keeps_precision(self, maker: Maker) -> bool:
        """Whether both sides run on these inputs, and neither casts them down again."""
        dtypes: set[torch.dtype] = set()

        class Watch(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self, function: Callable[..., Any], _: Any, arguments: Any = (), keywords: Any = None
            ) -> Any:
                result = function(*arguments, **(keywords or {}))
                dtypes.update(tensor.dtype for _, tensor in tensors_in(result, ""))
                return result

        try:
            for side in ("old", "new"):
                maker.copies = {}
                arguments = self.trial.names["inputs"](maker)
                with Watch():
                    self.trial.call(side, maker, arguments)
        except Exception:
            return False
        return not dtypes & HALVES

    def new_results(self, maker: Maker, old: Results) -> Results:
        try:
            new = self.trial.results("new", maker)
        except Exception as error:
            self.trial.raise_if_no_fault_of_the_code(error)
            raise Differs(f"the new code raises {brief(error)}") from error
        if old.outputs.keys() != new.outputs.keys():
            raise Differs("the new code gives another kind of result")
        if self.trial.case.may_broadcast:
            with contextlib.suppress(RuntimeError):
                new.outputs = {name: new.outputs[name].expand_as(old.outputs[name]) for name in old.outputs}
        return new

    def note(self, old: Results, new: Results) -> None:
        def error(before: Tensor | None, after: Tensor | None) -> list[float]:
            if before is None or after is None or before.shape != after.shape:
                return []
            return [largest(distance(before, after))]

        for name, output in old.outputs.items():
            self.max_error = max([self.max_error, *error(output, new.outputs[name])])
        for name, gradient in old.gradients.items():
            for found in error(gradient, new.gradients[name]):
                self.max_gradient_error = max(self.max_gradient_error or 0.0, found)
        self.overwrites |= bool(old.overwritten or new.overwritten)
        self.caveats = [f"it leaves `{name}` unchanged" for name in sorted(old.overwritten - new.overwritten)]
        self.caveats += [
            f"its result shares memory with `{name}`" for name in sorted(new.aliased - old.aliased)
        ]

    def compare(self, maker: Maker, old: Results, new: Results, least_tolerance: float = 0.0) -> None:
        for name in new.overwritten - old.overwritten:
            raise Differs(f"the new code overwrites `{name}`")
        tolerance = max(least_tolerance, *map(tolerance_of, [*maker.leaves.values(), *old.outputs.values()]))
        faults = [
            self.fault(name, output, new.outputs[name], maker, tolerance)
            for name, output in old.outputs.items()
        ]
        # Large inputs saturate a softmax, and leave nothing but rounding of its gradient.
        gradients = old.gradients if maker.scale <= 1 else {}
        most = max((size(gradient) for gradient in gradients.values() if gradient is not None), default=0.0)
        for name, before in gradients.items():
            after = new.gradients[name]
            if before is not None and after is not None:
                # A gradient whose terms cancel is all rounding, so it is measured against the others.
                floor = most if before.numel() == 1 else most / 100
                faults.append(self.fault(name, before, after, maker, tolerance, floor))
            elif any(only is not None and only.any() for only in (before, after)):
                faults.append(f"{name} {'appears' if before is None else 'is lost'}")
        for fault in filter(None, faults):
            if self.is_random("old", maker):
                raise Unchecked("the code draws random numbers")
            raise Differs(fault)

    def fault(
        self, name: str, old: Tensor, new: Tensor, maker: Maker, tolerance: float, floor: float = 0.0
    ) -> str | None:
        if old.shape != new.shape or old.dtype != new.dtype:
            return f"{name} is {dtype_name(new)}{list(new.shape)}, not {dtype_name(old)}{list(old.shape)}"
        if is_close(old, new, tolerance if tolerance_of(old) else 0.0, floor):
            return None
        # Where the old code itself rounds badly, the new one only has to be about as near the truth.
        with contextlib.suppress(Exception):
            truth = self.trial.results("old", maker.but(device="cpu", precision=torch.float64, autocast=None))
            exact = {**truth.outputs, **truth.gradients}[name]
            if exact is not None:
                by_old, by_new = (largest(distance(exact, side)) for side in (old, new))
                if by_new <= 3 * by_old < math.inf:
                    return None
        return (
            f"{name} differs by up to {largest(distance(old, new)):.3g}, where values reach {size(old):.3g}"
        )


def tolerance_of(tensor: Tensor) -> float:
    return TOLERANCE.get(tensor.real.dtype if tensor.is_complex() else tensor.dtype, 0.0)
