"""Whether two runs differ by more than rounding.

Rounding is what the old code itself suffers: its distance from a run of the same source in float64.
The new code may be a few times that far from the old, and a few last bits more.
"""

import re
from dataclasses import dataclass

import numpy as np

from .machines import Array, Raised

# Fractions of the root mean square, by the coarsest dtype that the project mentions.
TOLERANCES = [(r"bfloat16", 2e-2), (r"float16|\.half\(", 3e-3), (r"", 1e-5)]
TIMES_THE_OLD_ERROR = 4
# Inputs are of size one, so a far smaller result is what remains when terms of that size cancel.
LEAST_SIZE = 0.25


@dataclass
class Difference:
    message: str
    # Whether unlucky numbers could have caused it, so that only other numbers can confirm it.
    may_be_rounding: bool = False


def tolerance_of(files):
    source = "\n".join(text for name, text in files.items() if name.endswith(".py"))
    return next(tolerance for pattern, tolerance in TOLERANCES if re.search(pattern, source))


def in_float64(files):
    """The project with every floating dtype widened. Autocast to float64 does nothing."""
    widened = {}
    for name, text in files.items():
        text = re.sub(r"torch\.(bfloat16|float16|float32|half|float)\b", "torch.float64", text)
        widened[name] = re.sub(r"\.(bfloat16|half|float)\(\)", ".double()", text)
    return widened


def difference(old, new, exact, tolerance, is_discrete):
    """The first way in which `new` is not `old`. `exact` has the results in float64, or none."""
    if isinstance(new, Raised):
        return Difference(f"raises {new.message}")
    differences = []
    for name, value in old.items():
        allowed = 0 if is_discrete and name.startswith("output") else tolerance
        differences.append(_difference(name, value, new.get(name), exact.get(name), allowed))
    differences = sorted(filter(None, differences), key=lambda found: found.may_be_rounding)
    return differences[0] if differences else None


def _difference(name, old, new, exact, tolerance):
    if _description(old) != _description(new):
        return Difference(f"{name}: {_description(old)} became {_description(new)}")
    if not isinstance(old, Array) or np.array_equal(old.values, new.values, equal_nan=True):
        return None
    if "float" not in old.dtype or tolerance == 0:
        return Difference(f"{name}: {np.sum(old.values != new.values)} of {old.values.size} values differ")
    has_exact = isinstance(exact, Array) and exact.values.shape == old.values.shape
    exact_values = exact.values if has_exact else old.values
    return _numeric_difference(name, old.values, new.values, exact_values, tolerance)


def _description(value):
    return f"{value.dtype}{list(value.values.shape)}" if isinstance(value, Array) else repr(value)


def _numeric_difference(name, old, new, exact, tolerance):
    is_finite = np.isfinite(old) & np.isfinite(exact)
    if not np.isfinite(new[is_finite]).all():
        return Difference(f"{name}: finite values became infinite or NaN", may_be_rounding=True)
    # The old code may have overflowed where float64 does not. And no one relies on a NaN gradient.
    is_meant = ~np.isfinite(old) & ~np.isfinite(exact)
    if "gradient" not in name and np.isfinite(new[is_meant]).any():
        return Difference(f"{name}: infinite or NaN values became finite", may_be_rounding=True)
    old, new, exact = old[is_finite], new[is_finite], exact[is_finite]
    allowed = tolerance * max(_size(old), LEAST_SIZE) + TIMES_THE_OLD_ERROR * _size(old - exact)
    if _size(new - old) <= allowed:
        return None
    message = f"{name}: off by {_size(new - old):.2g}, where rounding explains {allowed:.2g}"
    return Difference(message, may_be_rounding=True)


def _size(values):
    """The root mean square."""
    return np.sqrt(np.mean(np.square(values))) if values.size else 0
