"""The cases in tests/fixtures, each cut out with the helpers that it needs."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

from .syntax import names_in

FOLDER = Path(__file__).parents[2] / "fixtures"


@dataclass(frozen=True)
class Case:
    rule: str
    name: str
    source: str

    @property
    def expects_fix(self):
        return not re.match("miss|advice", self.name, re.IGNORECASE)


def all_cases():
    return [case for path in sorted(FOLDER.glob("*.py")) for case in _cases_of(path)]


def _cases_of(path):
    statements = ast.parse(path.read_text()).body
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            needed = _needed_by(node, statements)
            yield Case(path.stem, node.name, "\n".join(map(ast.unparse, needed)))


def _needed_by(case, statements):
    # `import torch` stays even where no name needs it: it tells hotfuse whose tensors these are.
    names = {"torch", case.name}
    while True:
        needed = [statement for statement in statements if _bound_by(statement) & names]
        used = names.union(*map(names_in, needed))
        if used == names:
            return needed
        names = used


def _bound_by(statement):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.split(".")[0] for alias in statement.names}
    return names_in(statement, ast.Store)
