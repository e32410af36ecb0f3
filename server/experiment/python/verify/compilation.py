"""Sets `torch.compile` up for checking a fix that uses it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from typing import Any

import torch

# Each dtype, mode and shape that a check tries is one more compilation.
MAX_COMPILATIONS = 64
COMPILE_DECORATOR = re.compile(r"^@(\w+\.)?compile\b", re.MULTILINE)
MISSING_COMPILER = re.compile(r"InvalidCxxCompiler|No working C\+\+ compiler|TritonMissing|working triton")


@contextlib.contextmanager
def compiling_strictly(source: str) -> Iterator[None]:
    """Makes the functions that `source` decorates raise where they would fall back to eager code.

    A function that fell back would pass every comparison without having been compiled.
    """
    if not COMPILE_DECORATOR.search(source) or not hasattr(torch, "compile"):
        yield
        return
    dynamo: Any = importlib.import_module("torch._dynamo.config")
    autograd: Any = importlib.import_module("torch._functorch.config")
    dynamo.cache_size_limit = MAX_COMPILATIONS
    # Timing retains the graph, which a backward pass that reuses its saved tensors refuses.
    if hasattr(autograd, "donated_buffer"):
        autograd.donated_buffer = False
    lenient = torch.compile
    vars(torch)["compile"] = functools.partial(lenient, fullgraph=True)
    try:
        yield
    finally:
        torch.compile = lenient


def is_compiler_missing(error: Exception) -> bool:
    return MISSING_COMPILER.search(f"{type(error).__name__}: {error}") is not None
