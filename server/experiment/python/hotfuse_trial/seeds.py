"""Seeds the usual generators of random numbers. A script that sets its own seeds overrides these."""

from __future__ import annotations

import functools
import itertools
import os
import random
import sys
from typing import Any

from hotfuse_record.hooks import AfterImport


def install() -> None:
    # Ranks must still draw different numbers, as they would without a seed.
    rank = os.environ.get("RANK", "")
    seed = int(rank) if rank.isdigit() else 0
    random.seed(seed)
    watchers: dict[str, Any] = {
        "numpy.random": functools.partial(seed_numpy, seed),
        "torch": lambda torch: torch.manual_seed(seed),
    }
    sys.meta_path.insert(0, AfterImport(watchers))


def seed_numpy(first_seed: int, generators: Any) -> None:
    generators.seed(first_seed)
    original = generators.default_rng
    serial_numbers = itertools.count()

    @functools.wraps(original)
    def default_rng(seed: Any = None) -> Any:
        return original([first_seed, next(serial_numbers)] if seed is None else seed)

    generators.default_rng = default_rng
