import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch.profiler

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "llama"
# Only a bound on how long a broken test hangs.
PATIENCE_S = int(os.environ.get("HOTFUSE_PATIENCE", 120))
DIST = ROOT / os.environ.get("HOTFUSE_DIST", ".tools/dist")
BINARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "debug" / "hotfuse"
long_check = pytest.mark.skipif("HOTFUSE_LONG" not in os.environ, reason="HOTFUSE_LONG is not set")


def hotfuse(*arguments, folder=ROOT / "docs"):
    done = subprocess.run([BINARY, *arguments], capture_output=True, text=True, cwd=folder)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def hotspots(*paths, profile):
    return json.loads(hotfuse("hotspots", *paths, "--profile", profile, "--format", "json"))


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{names[0]} is not installed; scripts/test installs it")
    return found


def import_file(path):
    """Import the file as it is now, under a name of its own."""
    name = f"imported_{len(sys.modules)}"
    module = sys.modules[name] = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location(name, path)
    )
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module


def record(run, trace):
    """Profile `run` as a user would, and give its result."""
    with torch.profiler.profile(with_stack=True, record_shapes=True) as recorded:
        result = run()
    recorded.export_chrome_trace(str(trace))
    return result


def wait_until(is_done):
    deadline = time.monotonic() + PATIENCE_S
    while True:
        with contextlib.suppress(OSError):
            if is_done():
                return
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
