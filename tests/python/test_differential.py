"""A short run of `scripts/differential`: plain `--fix` changes no generated project's behaviour."""

import json
import subprocess

from differential.contexts import KINDS
from support import BINARY, ROOT

N_PROJECTS = 290
# The run must fix these, and so many projects in all. Otherwise it would pass by fixing nothing.
USUAL_RULES = ["attention", "gelu", "layer-norm", "rms-norm", "rotary", "silu", "swiglu"]
LEAST_FIXED = 55


def test_plain_fixes_change_no_generated_project(tmp_path):
    options = ["--hotfuse", BINARY, "--projects", str(N_PROJECTS), "--keep", tmp_path, "--format", "json"]
    done = subprocess.run([ROOT / "scripts" / "differential", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    counts = json.loads(done.stdout)
    kinds_judged = {kind for kind, row in counts["kinds"].items() if row["projects"] > row["raised before"]}
    rules_fixed = {rule for rule, row in counts["rules"].items() if row["fixed"]}
    assert kinds_judged == KINDS.keys()
    assert rules_fixed >= {f"unfused-{rule}" for rule in USUAL_RULES}
    assert counts["total"]["fixed"] >= LEAST_FIXED
    assert counts["total"]["raised before"] < N_PROJECTS / 5
