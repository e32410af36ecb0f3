import json
import os
import shutil
import subprocess
from pathlib import Path

from support import BINARY, ROOT, program


def in_neovim(script, *arguments, folder, **variables):
    command = [program("nvim"), "-u", "NONE", "-i", "NONE", "--cmd", "filetype on", "-n", "--headless"]
    command += ["-l", Path(__file__).with_name(script), *arguments]
    homes = {f"XDG_{kind}_HOME": str(folder.parent / kind) for kind in ["CACHE", "CONFIG", "DATA", "STATE"]}
    environment = os.environ | homes | {"HOTFUSE": str(BINARY)} | variables
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def fix_in_neovim(path):
    """With plain settings, and no plugin."""
    return in_neovim("neovim.lua", path, folder=path.parent)


def test_the_plugin_installs_shades_lists_and_tunes(example, tmp_path):
    repository = tmp_path / "hotfuse"
    for part in ["lua", "editors/nvim"]:
        shutil.copytree(ROOT / part, repository / part)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in [["init"], ["add", "."], ["commit", "--message", "Add the plugin"]]:
        subprocess.run([*git, *arguments], check=True)

    seen = in_neovim("neovim_plugin.lua", folder=example, PLUGIN=repository.as_uri())
    assert seen["list"].count("[x]") == 2 and "+            return torch_npu.npu_rms_norm(" in seen["list"]
    assert "ERROR" not in seen["health"] and seen["help"] == "hotfuse.txt"
    fixed = (example / "model.py").read_text()
    assert all(call in fixed for call in ["scaled_dot_product_attention", "npu_rms_norm", "npu_rotary_mul"])


def test_the_example_shows_its_costs_and_is_fixed(example):
    seen = fix_in_neovim(example / "model.py")
    assert seen["code"] == "unfused-rms-norm" and seen["n_hints"] > 10
    fixed = (example / "model.py").read_text()
    assert "import torch\nimport torch_npu\n" in fixed
    assert "            return torch_npu.npu_rms_norm(x, self.weight, epsilon=self.eps)[0]\n" in fixed
    assert "            x = x.float()  # squares overflow in half precision\n" in fixed
