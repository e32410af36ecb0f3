"""The layer that holds back a script's writes during `tune`, loaded into a real Python."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "our 项目"
    (folder / "out" / "step-1").mkdir(parents=True)
    (folder / "out" / "step-1" / "weights").write_text("trained")
    (folder / "out" / "log").write_text("old\n")
    (folder / "linked").symlink_to("out")
    return folder


def snapshot(folder):
    return {
        path: (path.stat().st_mode, path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts and path != folder
    }


def run_in_layer(project, script, sources=None, arguments=("main.py",)):
    """Runs the script, requires that it changed no real file, and gives what it printed."""
    job = shutil.copytree(ROOT / "server" / "experiment" / "python", project.parent / "job")
    files = {}
    for index, (path, text) in enumerate((sources or {}).items()):
        files[path] = f"candidate-{index}.txt"
        (job / files[path]).write_text(text)
    (job / "packages.json").write_text(json.dumps({"hotfuse_layer": {"sources": files}}))
    (project / "main.py").write_text(script)

    before = snapshot(project)
    variables = {"PYTHONPATH": str(job), "HOTFUSE_OUT": str(job / "out"), "HOTFUSE_ROOT": str(project)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=project, env=os.environ | variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert snapshot(project) == before
    return done.stdout


FILE_OPERATIONS = """\
import glob, gzip, logging, os, shutil, sqlite3, tempfile
from pathlib import Path

def show():
    for path in sorted(Path("out").rglob("*")):
        print(path, path.is_file() and path.suffix != ".db" and path.read_bytes()[:20])
    print(sorted(glob.glob("out/*")), sorted((top, sorted(files)) for top, _, files in os.walk("out")))

def fails(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        print(type(error).__name__)

with open("out/log", "a") as file:
    file.write("new\\n")
os.makedirs("out/step-2/deep")
Path("out/step-2/deep/weights").write_text("barely trained")
shutil.copytree("out/step-1", "out/best")
os.symlink("step-1", "out/latest")
os.link("out/step-1/weights", "out/hard")
os.chmod("out/log", 0o600)
print(Path("out/latest/weights").read_text(), oct(os.stat("out/log").st_mode))
os.unlink("out/latest")
show()

os.symlink("step-2", "out/next")
os.symlink("step-1", "out/latest")
os.replace("out/next", "out/latest")
print(os.listdir("out/latest"), shutil.disk_usage("out/step-2").total > 0)
os.unlink("out/latest")
os.mkdir("linked/run")
(Path("linked/run").resolve() / "config").write_text("resolved")
print(sorted(os.listdir("linked")))

fails(os.mkdir, "out")
fails(open, "out/step-1/weights", "x")
fails(open, "missing/file", "w")
fails(open, "out", "w")
fails(os.rmdir, "out/step-1")
fails(os.remove, "out/missing")
fails(shutil.rmtree, "out/missing")

os.rename("out/step-1", "out/moved")
with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as file:
    file.write("replaced")
os.replace(file.name, "out/log")
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "part").write_text("from a temporary folder")
    print(os.system(f"test -f {folder}/part"))
    shutil.move(Path(folder, "part"), "out/part")
with sqlite3.connect("out/runs.db") as database:
    database.execute("create table runs (loss)")
with open(os.devnull, "w") as file:
    file.write("nothing")
show()

shutil.rmtree("out")
print(os.path.exists("out"), os.path.exists("out/log"))
os.mkdir("out")
os.chdir("out")
logging.basicConfig(filename="train.log")
logging.error("logged")
print(sorted(os.listdir("..")))
os.chdir("..")
show()
"""


def test_a_script_sees_what_it_would_see_without_the_layer(project):
    plain = shutil.copytree(project, project.parent / "plain", symlinks=True)
    (plain / "main.py").write_text(FILE_OPERATIONS)
    expected = subprocess.check_output([sys.executable, "main.py"], cwd=plain, text=True)
    assert run_in_layer(project, FILE_OPERATIONS) == expected


def test_no_link_or_descriptor_leads_to_a_real_file(project):
    script = """\
import os, shutil
open("linked/log", "w").close()
os.symlink(os.path.abspath("out"), "to-folder")
os.symlink("out/step-1/weights", "to-file")
open("to-file", "w").close()
open("to-folder/log", "r+").write("changed")
os.mkdir("to-folder/new")
os.truncate("to-folder/log", 0)
os.remove("to-folder/step-1/weights")
folder = os.open("out", os.O_RDONLY)
os.close(os.open("other", os.O_CREAT | os.O_WRONLY, dir_fd=folder))
os.unlink("log", dir_fd=folder)
print(sorted(os.listdir("out")))
"""
    assert run_in_layer(project, script) == "['new', 'other', 'step-1']\n"


def test_checkpoints_are_read_back_and_trackers_are_offline(project):
    (project / "out" / "model.pt").write_text("precious")
    (project / "out" / "model.safetensors").write_text("precious")
    (project / "wandb.py").write_text("def init(**options):\n    return options['mode']\n")
    script = """\
import os, numpy, torch, wandb
from safetensors.torch import load_file, save_file
torch.save(torch.ones(1), "out/model.pt")
save_file({"x": torch.ones(2)}, "out/model.safetensors")
numpy.save("out/log.npy", numpy.ones(3))
print(len(torch.load("out/model.pt", mmap=True)), len(load_file("out/model.safetensors")["x"]))
print(len(numpy.load("out/log.npy")), wandb.init(mode="online"), os.environ["WANDB_MODE"])
"""
    assert run_in_layer(project, script) == "1 2\n3 offline offline\n"


@pytest.mark.parametrize("arguments", [["main.py"], ["-m", "main"]])
def test_candidate_sources_run_under_the_real_names_also_in_spawned_workers(project, arguments):
    (project / "model.py").write_text("def version():\n    return 'real'\n")
    subprocess.run([sys.executable, "-c", "import model"], cwd=project, check=True)
    candidate = """\
import inspect, multiprocessing, os, sys
import model, patches

def work():
    print(model.version(), patches.NAME, flush=True)

if __name__ == "__main__":
    print(os.path.relpath(__file__), os.path.samefile(sys.path[0], "."), flush=True)
    print("candidate" in inspect.getsource(model.version), flush=True)
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
"""
    sources = {
        "main.py": candidate,
        "model.py": "def version():\n    return 'candidate'\n",
        "patches.py": "NAME = 'new'\n",
    }
    output = run_in_layer(project, "print('real')", sources, arguments)
    assert output == "main.py True\nTrue\ncandidate new\n"
    real = [sys.executable, "-c", "import model; print(model.version())"]
    assert subprocess.check_output(real, cwd=project, text=True) == "real\n"


def test_only_the_libraries_own_folders_in_a_cache_are_written_for_real(project, monkeypatch):
    cache = project.parent / "cache"
    (cache / "torch").mkdir(parents=True)
    (cache / "model.pt").write_text("trained")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    script = "for name in ['model.pt', 'torch/download']:\n    open(f'../cache/{name}', 'w').close()\n"
    run_in_layer(project, script)
    assert (cache / "model.pt").read_text() == "trained"
    assert (cache / "torch" / "download").exists()
