"""Has `lowering.py` compile the kernels that were launched, in the Python that each device needs."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from support import ROOT, program

ALL = ["cuda", "rocm", "ascend"]


def faults(device, launches, folder):
    """Compiles each kernel as its launch with the largest tile had it. Gives their number, and the faults."""
    by_size = sorted(launches, key=lambda launch: launch["arguments"]["ROWS"] * launch["arguments"]["BLOCK"])
    largest = {(launch["module"], launch["kernel"]): launch for launch in by_size}
    listing = folder / "launches.json"
    listing.write_text(json.dumps(list(largest.values())))
    python = program(str(ROOT / ".tools/triton_ascend/bin/python")) if device == "ascend" else sys.executable
    command = [python, "-P", Path(__file__).with_name("lowering.py"), device, listing]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return len(largest), done.stdout.splitlines()


def check(device, launches, folder):
    n_kernels, found = faults(device, launches, folder)
    assert n_kernels and not found, "\n".join(found)
    return Counter({f"kernels compiled for {device}": n_kernels})
