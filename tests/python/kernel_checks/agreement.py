"""Compares a fused function with the original code, in outputs and gradients."""

import contextlib
import math
import warnings

import torch

# Of the largest finite value. Triton's interpreter cuts bfloat16 off instead of rounding it.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 3e-2}


class Launches(list):
    """Each launch of a module's kernels: the kernel's name, and its arguments by name."""

    @contextlib.contextmanager
    def of(self, module):
        launch = module._Tiling.launch

        def noted(tiling, kernel, values, others):
            layouts = zip(values, tiling.strides, tiling.kinds, strict=True)
            arguments = [item for value, strides, kind in layouts for item in (value, *strides, kind)]
            named = dict(zip(kernel.arg_names, map(described, [*arguments, *others]), strict=False))
            tile = tiling.sizes["ROWS"] * tiling.sizes["BLOCK"]
            self.append(
                {
                    "module": module.__file__,
                    "kernel": kernel.fn.__name__,
                    "arguments": named | tiling.sizes,
                    "max_registers": module._MAX_REGISTERS,
                    "warps": {size: module._n_warps(tile, size) for size in (32, 64)},
                }
            )
            launch(tiling, kernel, values, others)

        module._Tiling.launch = noted
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", message=".* is not used for these arguments")
                warnings.filterwarnings("ignore", message=".*degrees of freedom")
                # NumPy warns of the infinities in the interpreter's tiles.
                warnings.simplefilter("ignore", RuntimeWarning)
                yield
        finally:
            module._Tiling.launch = launch


def described(argument):
    if isinstance(argument, torch.Tensor):
        return {"pointer": str(argument.dtype)}
    return argument if isinstance(argument, int | float | str | None) else {"dtype": str(argument)}


def is_trained(value):
    return isinstance(value, torch.Tensor) and value.requires_grad


def results(function, arguments, dtype=None):
    """The outputs, and the gradients of a random projection of them. `dtype` casts the arguments."""

    def leaf(value):
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        return value.detach().to(dtype or value.dtype).requires_grad_(value.requires_grad)

    arguments = [leaf(value) for value in arguments]
    returned = function(*arguments)
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    roots = [output for output in outputs if is_trained(output)]
    leaves = list(filter(is_trained, arguments))
    if not roots:
        return outputs, []
    generator = torch.Generator().manual_seed(2)
    # Eighths are exact in every dtype.
    weights = [(torch.randint(-8, 9, root.shape, generator=generator) / 8).to(root.dtype) for root in roots]
    return outputs, list(torch.autograd.grad(roots, leaves, weights, allow_unused=True))


def compare(original, fused, arguments, title=""):
    """Each element must be close to eager torch's, in the arguments' dtype or else in float32.

    The second is needed because a kernel does not round its steps to half precision.
    """
    actual, eager = results(fused, arguments), results(original, arguments)
    precise = results(original, arguments, torch.float32)
    dtypes = [value.dtype for value in [*arguments, *eager[0]] if isinstance(value, torch.Tensor)]
    tolerance = max(TOLERANCE.get(dtype, 0) for dtype in dtypes)
    n_elements = max(value.numel() for value in arguments if isinstance(value, torch.Tensor))
    for kind, *sides in zip(["output", "gradient"], actual, eager, precise, strict=True):
        for position, (new, old, exact) in enumerate(zip(*sides, strict=True)):
            name = f"{title}: {kind} {position}"
            if not isinstance(old, torch.Tensor):
                assert new == old, name
                continue
            assert (new.dtype, new.shape) == (old.dtype, old.shape), name
            assert new.requires_grad == old.requires_grad, name
            # A gradient is often a sum that cancels, whose rounding grows with the number of its terms.
            floor = max(1, n_elements / max(1, old.numel()) / 100) ** 0.5 if kind == "gradient" else 1e-2
            references = [old, exact.to(old.dtype)]
            agrees = torch.logical_or(*(matches(new, side, tolerance, floor, kind) for side in references))
            assert agrees.all(), (
                f"{name}: {new[~agrees][:4]} is not {old[~agrees][:4]} or {exact[~agrees][:4]}"
            )


def matches(new, old, tolerance, floor, kind):
    new, old = new.detach().double(), old.detach().double()
    finite = old[old.isfinite()]
    scale = max(finite.abs().max().item() if finite.numel() else 0, floor)
    if kind == "gradient":
        # Whether a sum of infinities is NaN depends on its order.
        new, old = (side.where(side.isfinite(), math.nan) for side in (new, old))
        scale *= 4
    return torch.isclose(new, old, rtol=0, atol=tolerance * scale, equal_nan=True)
