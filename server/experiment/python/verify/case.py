"""The description of one fix, and the two exceptions that end its check."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Case:
    title: str
    # The statements of the user's file that the code needs: imports, constants and helpers.
    context: list[str]
    # Defines `inputs(make)`, `old(...)`, `new(...)` and, for a guarded fix, `guard(...)`.
    code: str
    # The source of each module of Triton kernels that the new code names.
    kernels: dict[str, str]
    # The folders to put on `sys.path`, and the package that relative imports start from.
    import_from: list[str]
    package: str
    checks_gradients: bool
    # The project's other ways of running. Each has a `kind`, and some have a `dtype`.
    modes: list[dict[str, str]]
    times_backward: bool
    # Whether the new result may be smaller, because the operator that takes it broadcasts it.
    may_broadcast: bool


class Unchecked(Exception):
    """The fix cannot be judged. The message completes "Could not check the fix, because ..."."""


class Differs(Exception):
    """The new code does not work like the old code. The message says how."""


def brief(error: BaseException) -> str:
    """The exception's type and the start of its message, on one line."""
    lines = str(error).strip().splitlines()
    message = lines[0][:200] if lines else ""
    return f"{type(error).__name__}: {message}".rstrip(": ")
