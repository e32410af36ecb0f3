"""Measures hotfuse beside its peers, and prints the ratios as a Markdown table."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import editor, profiles, server, source
from benchmarks.measure import ROOT, Row

PARTS = ["profiles", "peers", "growth", "source", "typing", "server"]
EXAMPLE = (ROOT / "examples" / "llama" / "profile" / "trace.json.gz", 100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "--profile",
        nargs=2,
        action="append",
        metavar=("PATH", "TIMES"),
        help="a trace or a *_ascend_pt folder, and how often to repeat it (default: the example's)",
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    inputs = [(Path(path).resolve(), int(times)) for path, times in arguments.profile or [EXAMPLE]]

    def rows(scratch: Path) -> Iterator[Row]:
        for profile, times in inputs:
            yield from profiles.rows(profile, times, arguments.only, scratch)
        if "source" in arguments.only:
            yield from source.rows(scratch)
        if "typing" in arguments.only:
            yield from editor.rows(*inputs[-1], scratch)
        if "server" in arguments.only:
            yield from server.rows(scratch)

    print("| Work | hotfuse | Compared with | Its figure | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for row in rows(Path(scratch)):
                print(f"| {' | '.join(row)} |", flush=True)
        except ChildProcessError as error:
            sys.exit(str(error))


main()
