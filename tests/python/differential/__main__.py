"""Generates projects, runs each before and after plain `hotfuse check --fix`, and compares the runs.

Exits with 1 if a fix changed or broke any. Each such project is kept as a folder, with its source in
`before/` and `after/`. Name such folders to judge only them again.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from . import contexts, machines
from .generation import Generator
from .judge import judge
from .project import Project
from .tally import Tally, describe

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target"))


def main():
    options = _options()
    binary = options.hotfuse.resolve()
    machines.prepare()
    tally = Tally()
    projects = (
        map(Project.kept_in, options.folders) if options.folders else _generated(options, binary, tally)
    )
    for project in projects:
        verdict = judge(project, binary)
        tally.add(project, verdict)
        if verdict.failure:
            project.keep(options.keep / project.name, verdict.fixed_files, describe(project, verdict.failure))
            print(describe(project, verdict.failure), file=sys.stderr, flush=True)
        elif verdict.raised_before and options.show_skipped:
            print(describe(project, f"skipped: {verdict.raised_before}"), file=sys.stderr, flush=True)
    print(json.dumps(tally.as_json()) if options.format == "json" else tally)
    if tally.failures:
        print(f"The failing projects are in {options.keep}.", file=sys.stderr)
    return 1 if tally.failures else 0


def _options():
    parser = argparse.ArgumentParser(prog="scripts/differential", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", type=Path, metavar="FOLDER", help="a project that an earlier run kept")
    add("--hotfuse", type=Path, default=TARGET / "debug" / "hotfuse", metavar="BINARY")
    add("--seed", type=int, default=0, help="the same seed and fixtures give the same projects")
    add("--minutes", type=float, default=1, help="how long to go on (default: 1)")
    add("--projects", type=int, metavar="N", help="judge this many, however long that takes")
    add("--rule", action="append", help="take only this rule's cases; may be repeated")
    add("--kind", action="append", choices=contexts.KINDS, metavar="KIND", help="likewise: %(choices)s")
    add("--keep", type=Path, default=TARGET / "differential", metavar="FOLDER", help="where failures go")
    add("--show-skipped", action="store_true", help="say what each skipped project raised")
    add("--format", choices=["text", "json"], default="text")
    options = parser.parse_args()
    if not options.hotfuse.is_file():
        parser.error(f"{options.hotfuse} does not exist; build it, or name another with --hotfuse")
    return options


def _generated(options, binary, tally):
    listed = subprocess.run([binary, "rules", "--format", "json"], capture_output=True, check=True)
    pages = {rule["id"]: rule["page"] for rule in json.loads(listed.stdout)["rules"]}
    if unknown := set(options.rule or []) - pages.keys():
        sys.exit(f"There is no rule {', '.join(sorted(unknown))}. `hotfuse rules` lists them.")
    projects = Generator(options.seed, pages, options.rule, options.kind).projects(tally.was_fixed)
    if options.projects is not None:
        return itertools.islice(projects, options.projects)
    deadline = time.monotonic() + options.minutes * 60
    return itertools.takewhile(lambda _: time.monotonic() < deadline, projects)


sys.exit(main())
