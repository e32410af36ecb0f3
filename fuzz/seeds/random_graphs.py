"""Writes the tests' random graphs to a folder, as seeds."""

import sys
from pathlib import Path

import onnx
from test_onnx_random import Grower

for seed in range(200):
    onnx.save(Grower(seed).model(), Path(sys.argv[1]) / f"{seed}.onnx")
