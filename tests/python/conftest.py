"""Tests with real torch, editors and Chromium. `scripts/test` installs them and runs these."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import EXAMPLE

sys.path.append(str(Path(__file__).parent / "stand_in"))
# Each core has a test process of its own.
torch.set_num_threads(1)
# Triton's own functions can be interpreted only if this is set when Triton is first imported.
with pytest.MonkeyPatch.context() as environment:
    environment.setenv("TRITON_INTERPRET", "1")
    importlib.import_module("triton")


@pytest.fixture
def example(tmp_path):
    """A copy of the example, with its profile, in a folder whose name needs escaping."""
    return shutil.copytree(EXAMPLE, tmp_path / "r[1] 模")
