"""The settings for Helix and Emacs, in the real editors."""

import contextlib
import fcntl
import os
import pty
import re
import shutil
import struct
import subprocess
import termios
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
    terminal, inner = pty.openpty()
    fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    os.set_blocking(terminal, False)
    streams = {"stdin": inner, "stdout": inner, "stderr": inner}
    helix = subprocess.Popen(
        [program("hx"), "model.py:27"], cwd=example, env=environment(tmp_path), **streams
    )
    drawn = bytearray()

    def has_drawn(pattern):
        with contextlib.suppress(BlockingIOError):
            drawn.extend(os.read(terminal, 1 << 20))
        return re.search(pattern, re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\s", "", drawn.decode(errors="ignore")))

    try:
        wait_until(lambda: has_drawn("usingtheprofile"))
        # Helix cannot be told to ask for hints again, and does so after an edit.
        os.write(terminal, b"ggo\x1b[27u")
        wait_until(lambda: has_drawn(r"ms·\d"))
        os.write(terminal, b"28gg a")
        wait_until(lambda: has_drawn("ReplacewithF.rms_norm"))
        os.write(terminal, b"\r:wq\r")
        wait_until(lambda: has_drawn("^") and helix.poll() is not None)
    finally:
        helix.kill()
        os.close(terminal)
        os.close(inner)
    assert FIXED in (example / "model.py").read_text()
