import json
import os
import subprocess
from pathlib import Path

from support import BINARY, program


def fix_in_neovim(path):
    command = [
        program("nvim"),
        "--clean",
        "-n",
        "--headless",
        "-l",
        Path(__file__).with_name("neovim.lua"),
        path,
    ]
    state = {"HOTFUSE": str(BINARY), "XDG_STATE_HOME": str(path.parent.parent)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | state)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_example_shows_its_costs_and_is_fixed(example):
    seen = fix_in_neovim(example / "model.py")
    assert seen["code"] == "unfused-rms-norm" and seen["n_hints"] > 10
    fixed = (example / "model.py").read_text()
    assert "import torch\nimport torch_npu\n" in fixed
    assert (
        "-> Tensor:\n"
        "        # squares overflow in half precision\n"
        "        return torch_npu.npu_rms_norm(x, self.weight, epsilon=self.eps)[0]\n"
    ) in fixed
