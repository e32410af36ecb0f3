"""Tests with real torch, editors and Chromium. `scripts/test` installs them and runs these."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import EXAMPLE

sys.path.append(str(Path(__file__).parent / "stand_in"))
# Each core has a test process of its own.
torch.set_num_threads(1)


@pytest.fixture
def example(tmp_path):
    """A copy of the example, with its profile, in a folder whose name needs escaping."""
    return shutil.copytree(EXAMPLE, tmp_path / "r[1] 模")
