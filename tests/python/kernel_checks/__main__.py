"""Writes kernels for random chains and real architectures, and checks them without a device.

Each kernel is compared with eager torch under Triton's interpreter, and is then compiled for sm_90
and gfx942 and lowered for Ascend.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

from . import agreement, architectures, chains, devices


def main():
    parser = argparse.ArgumentParser(prog="scripts/check-kernels", description=__doc__)
    parser.add_argument("--chains", type=int, default=200, metavar="N")
    parser.add_argument("--first-seed", type=int, default=0, metavar="N")
    parser.add_argument("--architectures", nargs="*", default=architectures.NAMES, metavar="NAME")
    parser.add_argument("--devices", nargs="*", default=devices.ALL, choices=devices.ALL)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the modules here, and keep them")
    options = parser.parse_args()
    torch.set_num_threads(1)

    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        launches, tally = agreement.Launches(), Counter()
        if seeds := range(options.first_seed, options.first_seed + options.chains):
            (folder / "chains").mkdir(parents=True)
            fixed = chains.Fixed(seeds, folder / "chains")
            for seed in seeds:
                tally += attempt(f"chain {seed}", fixed.check, seed, launches)
        for name in options.architectures:
            (folder / name).mkdir(parents=True)
            tally += attempt(name, architectures.check, name, folder / name, launches)
        for device in options.devices:
            tally += attempt(device, devices.check, device, launches, folder)
    for outcome, count in sorted(tally.items()):
        print(f"{count:5} {outcome}")
    return tally["failed"] > 0


def attempt(title, check, *arguments):
    try:
        return check(*arguments)
    except Exception as error:
        print(f"{title}: {type(error).__name__}: {error}", flush=True)
        return Counter(["failed"])


sys.exit(main())
