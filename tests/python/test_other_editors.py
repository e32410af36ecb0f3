"""The settings for Helix and Emacs, in the real editors."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from support import BINARY, ROOT, program, wait_until

FIXED = "return F.rms_norm("


def environment(home):
    homes = {name: str(home) for name in ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"]}
    return (
        os.environ
        | homes
        | {
            "PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}",
            "LC_ALL": "C.UTF-8",
            "TERM": "xterm-256color",
        }
    )


def test_emacs_applies_a_fix(example, tmp_path):
    command = [
        program("emacs"),
        "-Q",
        "--batch",
        "-L",
        ROOT / "editors" / "emacs",
        "-l",
        Path(__file__).with_name("emacs.el"),
    ]
    subprocess.run(command, cwd=example, env=environment(tmp_path), check=True, timeout=120)
    assert FIXED in (example / "model.py").read_text()


def test_helix_shows_costs_and_applies_a_fix(example, tmp_path):
    settings = shutil.copytree(ROOT / "editors" / "helix", tmp_path / "helix")
    (settings / "config.toml").write_text("[editor.lsp]\ndisplay-inlay-hints = true\n")

    def tmux(*arguments):
        command = [program("tmux"), "-f", os.devnull, "-S", "terminal", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment(tmp_path), text=True)

    def shows(pattern):
        return re.search(pattern, tmux("capture-pane", "-p"))

    def shows_costs_after_an_edit():
        # Helix cannot be told to ask for hints again once the profile has loaded, and does so after an edit.
        tmux("send-keys", "[", "Space", "u")
        time.sleep(1)
        return shows(r"ms · \d")

    tmux("new-session", "-d", "-x", "200", "-y", "50", "-c", example, program("hx"), "model.py:27")
    try:
        wait_until(lambda: shows("mean_square"))
        wait_until(shows_costs_after_an_edit)
        tmux("send-keys", "27gg", "Space", "a")
        wait_until(lambda: shows("Replace with F.rms_norm"))
        tmux("send-keys", "Enter")
        wait_until(lambda: shows(re.escape(FIXED)))
        tmux("send-keys", ":w", "Enter")
        wait_until(lambda: FIXED in (example / "model.py").read_text())
    finally:
        tmux("kill-server")
