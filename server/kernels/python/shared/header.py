from __future__ import annotations

import contextlib
import functools
import math
import numbers
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

try:
    import triton
    import triton.language as tl
except Exception:
    # Without Triton, the kernels below are plain functions that nothing calls.
    triton = types.SimpleNamespace(jit=lambda kernel=None, **_: kernel or triton.jit)
    tl = None
