"""Decides whether the new code computes what the old code does."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .case import Differs, Unchecked, brief
from .inputs import InputMaker
from .tensors import HALVES, distance, dtype_name, is_close, largest, scale_of, tensors_in, tolerance_of
from .trial import Results, Trial

# Small inputs reveal a wrong epsilon, and large ones a wrong clamp. Each scale maps to the least
# tolerance that inputs of that size need.
OTHER_SCALES = {1e-3: 0.0, 6.0: 0.0, 30.0: 3e-2}
# The tolerance when half-precision inputs are widened to float32. A kernel that was written for
# half precision may not reach float32's full accuracy.
WIDENED_TOLERANCE = 2e-4
# Where the old code itself rounds badly, the new code may be this many times as far from float64.
MAX_ERROR_RATIO = 3


class Judge:
    """Compares the two sides of a trial. A comparison fails by raising `Differs` or `Unchecked`."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.max_error = 0.0
        self.max_gradient_error: float | None = None
        # Whether either side changes an input in place.
        self.overwrites = False
        # Differences that only matter if the code around the fix relies on them.
        self.caveats: list[str] = []

    def examine(self, makers: list[InputMaker]) -> None:
        for maker in makers:
            self.compare_as_recorded(maker)
        if not any(self.trial.passes_guard(maker) for maker in makers):
            raise Unchecked("its guard keeps the old code for the inputs that the profile saw")
        maker = makers[0]
        least_tolerance = 0.0
        self.compare_variant(maker.variant(is_strided=True), "on inputs that are not contiguous")
        self.compare_randomness(maker.variant(is_training=True))
        if any(leaf.dtype in HALVES for leaf in maker.leaves.values()):
            # Half precision rounds so coarsely that it hides a slightly wrong formula.
            maker = maker.variant(precision=torch.float32, autocast=None)
            least_tolerance = WIDENED_TOLERANCE
            if not self.keeps_precision(maker):
                return
            self.compare_variant(maker, "in float32", least_tolerance)
        for scale, tolerance in OTHER_SCALES.items():
            where = f"on inputs of size {scale:g}"
            self.compare_variant(maker.variant(scale=scale), where, max(tolerance, least_tolerance))

    def compare_as_recorded(self, maker: InputMaker) -> None:
        old = self.trial.results("old", maker)
        if not old.outputs:
            raise Unchecked("the code gives no tensor")
        if all(output.isnan().all() for output in old.outputs.values()):
            raise Unchecked("the old code gives no numbers on random inputs")
        new = self.new_results(maker, old)
        self.note_errors(old, new)
        self.note_side_effects(old, new)
        self.compare(maker, old, new)

    def compare_variant(self, maker: InputMaker, where: str, least_tolerance: float = 0.0) -> bool:
        """Compares on unrecorded inputs. Returns False if the old code cannot take them."""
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

    def compare_randomness(self, maker: InputMaker) -> None:
        """Checks that both sides are random or neither is. Their values cannot be compared, because
        two dropout kernels drop different elements.
        """
        try:
            is_old_random = self.is_random("old", maker)
            is_new_random = self.is_random("new", maker)
        except Exception:
            return
        if is_old_random != is_new_random:
            side = "old" if is_old_random else "new"
            raise Differs(f"in training, only the {side} code draws random numbers")

    def is_random(self, side: str, maker: InputMaker) -> bool:
        first = self.trial.results(side, maker, seed=0).outputs
        second = self.trial.results(side, maker, seed=1).outputs
        return not all(is_close(first[name], second[name], tolerance_of(first[name])) for name in first)

    def keeps_precision(self, maker: InputMaker) -> bool:
        """Whether both sides run on these inputs without casting anything to half precision."""
        dtypes: set[torch.dtype] = set()

        class CollectDtypes(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self, function: Callable[..., Any], _: Any, arguments: Any = (), keywords: Any = None
            ) -> Any:
                result = function(*arguments, **(keywords or {}))
                dtypes.update(tensor.dtype for _, tensor in tensors_in(result, ""))
                return result

        try:
            for side in ("old", "new"):
                arguments = self.trial.fresh_arguments(maker)
                with CollectDtypes():
                    self.trial.call(side, maker, arguments)
        except Exception:
            return False
        return not dtypes & HALVES

    def new_results(self, maker: InputMaker, old: Results) -> Results:
        try:
            new = self.trial.results("new", maker)
        except Exception as error:
            self.trial.raise_if_environment_is_at_fault(error)
            raise Differs(f"the new code raises {brief(error)}") from error
        if old.outputs.keys() != new.outputs.keys():
            raise Differs("the new code gives another kind of result")
        if self.trial.case.may_broadcast:
            with contextlib.suppress(RuntimeError):
                new.outputs = {name: new.outputs[name].expand_as(old.outputs[name]) for name in old.outputs}
        return new

    def note_errors(self, old: Results, new: Results) -> None:
        """Keeps the largest errors for the report. Tensors of different shapes have no error."""
        for name, before in old.outputs.items():
            if before.shape == new.outputs[name].shape:
                self.max_error = max(self.max_error, largest(distance(before, new.outputs[name])))
        for name, old_gradient in old.gradients.items():
            new_gradient = new.gradients[name]
            if old_gradient is None or new_gradient is None or old_gradient.shape != new_gradient.shape:
                continue
            error = largest(distance(old_gradient, new_gradient))
            self.max_gradient_error = max(self.max_gradient_error or 0.0, error)

    def note_side_effects(self, old: Results, new: Results) -> None:
        if old.overwritten or new.overwritten:
            self.overwrites = True
        self.caveats = []
        for name in sorted(old.overwritten - new.overwritten):
            self.caveats.append(f"it leaves `{name}` unchanged")
        for name in sorted(new.aliased - old.aliased):
            self.caveats.append(f"its result shares memory with `{name}`")

    def compare(self, maker: InputMaker, old: Results, new: Results, least_tolerance: float = 0.0) -> None:
        newly_overwritten = new.overwritten - old.overwritten
        if newly_overwritten:
            raise Differs(f"the new code overwrites `{min(newly_overwritten)}`")
        # The coarsest dtype among the inputs and the outputs sets the tolerance.
        tensors = [*maker.leaves.values(), *old.outputs.values()]
        tolerance = max([least_tolerance, *map(tolerance_of, tensors)])
        fault = self.output_fault(maker, old, new, tolerance)
        # Large inputs saturate a softmax, so that its gradient consists of rounding errors.
        if fault is None and maker.scale <= 1:
            fault = self.gradient_fault(maker, old, new, tolerance)
        if fault is None:
            return
        if self.is_random("old", maker):
            raise Unchecked("the code draws random numbers")
        raise Differs(fault)

    def output_fault(self, maker: InputMaker, old: Results, new: Results, tolerance: float) -> str | None:
        for name, before in old.outputs.items():
            fault = self.fault(name, before, new.outputs[name], maker, tolerance)
            if fault is not None:
                return fault
        return None

    def gradient_fault(self, maker: InputMaker, old: Results, new: Results, tolerance: float) -> str | None:
        scales = [scale_of(gradient) for gradient in old.gradients.values() if gradient is not None]
        largest_scale = max(scales, default=0.0)
        for name, before in old.gradients.items():
            after = new.gradients[name]
            if before is not None and after is not None:
                # A gradient whose terms cancel is only rounding errors, so its error is measured
                # against the other gradients. A scalar's gradient sums the most terms.
                least_scale = largest_scale if before.numel() == 1 else largest_scale / 100
                fault = self.fault(name, before, after, maker, tolerance, least_scale)
                if fault is not None:
                    return fault
            elif before is not None and before.any():
                return f"{name} is lost"
            elif after is not None and after.any():
                return f"{name} appears"
        return None

    def fault(
        self,
        name: str,
        old: Tensor,
        new: Tensor,
        maker: InputMaker,
        tolerance: float,
        least_scale: float = 0.0,
    ) -> str | None:
        """Says how two tensors differ, or returns `None` if they agree up to rounding."""
        if old.shape != new.shape or old.dtype != new.dtype:
            return f"{name} is {dtype_name(new)}{list(new.shape)}, not {dtype_name(old)}{list(old.shape)}"
        if tolerance_of(old) == 0:
            tolerance = 0.0
        if is_close(old, new, tolerance, least_scale) or self.is_about_as_exact(name, old, new, maker):
            return None
        gap = largest(distance(old, new))
        return f"{name} differs by up to {gap:.3g}, where values reach {scale_of(old):.3g}"

    def is_about_as_exact(self, name: str, old: Tensor, new: Tensor, maker: InputMaker) -> bool:
        """Whether `new` is about as near as `old` to what the old code computes in float64."""
        # Code that cannot run in float64 on a CPU gets no such allowance.
        with contextlib.suppress(Exception):
            in_float64 = maker.variant(device="cpu", precision=torch.float64, autocast=None)
            truth = self.trial.results("old", in_float64)
            exact = {**truth.outputs, **truth.gradients}[name]
            if exact is not None:
                old_error = largest(distance(exact, old))
                new_error = largest(distance(exact, new))
                return new_error <= MAX_ERROR_RATIO * old_error < math.inf
        return False
