"""The wheel, installed away from the checkout."""

import subprocess
import venv

import pytest
from support import DIST, hotfuse


def test_the_wheel_needs_nothing_else_and_does_the_main_job(example, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    scripts = tmp_path / "venv" / "bin"
    subprocess.run([scripts / "pip", "install", "--no-index", *DIST.glob("*.whl")], check=True)
    command = [scripts / "hotfuse", "check", "--profile", "profile", "--fix"]
    report = subprocess.run(command, cwd=example, capture_output=True, text=True).stdout
    assert "of compute time" in report and "F.rms_norm(" in (example / "model.py").read_text()
    subprocess.run([scripts / "python", "-c", "from hotfuse import record"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("words", "completion"), [("hotfuse hot", "hotspots"), ("hotfuse check --format sa", "sarif")]
)
def test_bash_completes(words, completion):
    *_, previous, current = words.split()
    script = hotfuse("completions", "bash") + f"COMP_WORDS=({words}); COMP_CWORD={words.count(' ')}\n"
    script += f"_hotfuse hotfuse {current} {previous}; echo $COMPREPLY"
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == completion
