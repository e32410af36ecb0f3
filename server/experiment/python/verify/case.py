"""One fix, and the two ways in which checking it can end badly."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Case:
    title: str
    # Statements of the user's file that the code needs: imports, constants and helpers.
    context: list[str]
    # Defines `inputs(make)`, `old(...)`, `new(...)` and, for a guarded fix, `guard(...)`.
    code: str
    import_from: list[str]
    package: str
    checks_gradients: bool
    # The project's other ways of running. Each has a `kind`, and some a `dtype`.
    modes: list[dict[str, str]]
    times_backward: bool
    # The result is an argument of an operator that broadcasts it.
    may_broadcast: bool


class Unchecked(Exception):
    """Completes "could not check, because ..."."""


class Differs(Exception):
    """Completes "the fix failed: ..."."""


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:200]}".rstrip(": ")
