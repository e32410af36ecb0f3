"""`check` on source alone: a large library with and without the cache, and growth with size."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import HOTFUSE, RUFF, TRANSFORMERS, Row, Usage, best_of, run

EDITED = Path("models") / "llama" / "modeling_llama.py"
GROWTH = 10

BLOCK = """\
    h{n} = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight
    g{n} = h{n} * torch.sigmoid(h{n})
    if flag:
        x = x + g{n} @ weight
"""
CLASS = """\
class Norm{n}(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(size))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight
"""


def library_rows(scratch: Path) -> Iterator[Row]:
    folder = scratch / "library"
    library = folder / TRANSFORMERS.name
    shutil.copytree(TRANSFORMERS, library, ignore=shutil.ignore_patterns("__pycache__"))
    cache = scratch / "library-cache"

    def check_after_edit() -> Usage:
        # A new first line moves every other line, so the model of the project changes too.
        edited = library / EDITED
        edited.write_text(f"import os\n{edited.read_text()}")
        return run([HOTFUSE, "check", library], folder, cache)

    ruff = best_of(lambda: run([RUFF, "check", "--no-cache", "--isolated", library], folder))
    measured = {
        "`check` on transformers, nothing cached": best_of(lambda: run([HOTFUSE, "check", library], folder)),
        "again": best_of(lambda: run([HOTFUSE, "check", library], folder, cache)),
        "after editing one file": best_of(check_after_edit),
    }
    for work, usage in measured.items():
        yield Row.cost(work, usage.seconds, "`ruff check --no-cache`", ruff.seconds)


def long_function(n_lines: int) -> str:
    blocks = [BLOCK.format(n=n) for n in range(n_lines // BLOCK.count("\n"))]
    return f"import torch\n\ndef forward(x, weight, flag):\n{''.join(blocks)}    return x\n"


def many_classes(n_classes: int) -> str:
    return "import torch\n\n" + "\n".join(CLASS.format(n=n) for n in range(n_classes))


def growth_rows(scratch: Path) -> Iterator[Row]:
    folder = scratch / "generated"
    folder.mkdir()

    def seconds(text: str) -> float:
        (folder / "model.py").write_text(text)
        return best_of(lambda: run([HOTFUSE, "check", "--format", "json"], folder)).seconds

    shapes: list[tuple[str, Callable[[int], str], int]] = [
        ("one function of 1,600 lines", long_function, 1600),
        ("a file of 2,000 classes", many_classes, 2000),
    ]
    for work, generate, size in shapes:
        small = seconds(generate(size // GROWTH))
        yield Row.cost(work, seconds(generate(size)), "a tenth of the size", small)


def rows(scratch: Path) -> Iterator[Row]:
    yield from library_rows(scratch)
    yield from growth_rows(scratch)
