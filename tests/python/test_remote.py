"""`--remote`, against a real sshd on loopback with throwaway keys."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx_support import assert_same_outputs, transformer_block
from running import ENVIRONMENT, INFERENCE, calls_of, has_ended, manifest, report, run
from support import BINARY, program, wait_until
from test_loop import Editor
from tuning import plant
from vscode import free_port

ARGUMENTS = ["two words", "it's", '"quoted"', "$HOME `id` ; *", "", "-x", "line\nbreak", "模型\\"]

# Leaves the pids of children that have left its process group in every usual way. One ignores SIGTERM.
DETACHING = """\
import os, signal, subprocess, time

pids = [subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={}).pid]
pids.append(int(subprocess.check_output("nohup setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True)))
reader, writer = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.write(writer, str(os.getpid()).encode())
        time.sleep(600)
    os._exit(0)
pids.append(int(os.read(reader, 20)))
with open("new", "w") as file:
    print(*pids, file=file)
os.rename("new", "pids")
"""


@pytest.fixture
def host(tmp_path):
    """Gives the PATH whose `ssh` knows the hosts `npu` and `down`. That machine's files are under `there`."""
    sshd, keys, port = program("sshd", "/usr/sbin/sshd"), tmp_path / "keys", free_port()
    program("rsync")
    keys.mkdir()
    for name in ["host", "user"]:
        subprocess.run([program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", keys / name], check=True)
    (keys / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {keys}/host\nAuthorizedKeysFile {keys}/user.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nUsePAM yes\nSetEnv HOME={tmp_path}\n"
    )
    (keys / "known_hosts").write_text(f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    (keys / "ssh_config").write_text(
        f"Host npu\nPort {port}\nHost down\nPort {free_port()}\nHost *\nHostName 127.0.0.1\n"
        f"IdentityFile {keys}/user\nIdentitiesOnly yes\nUserKnownHostsFile {keys}/known_hosts\n"
    )
    # ssh finds its configuration by the password file, not by HOME.
    (keys / "ssh").write_text(f'#!/bin/sh\nexec {program("ssh")} -F {keys}/ssh_config "$@"\n')
    (keys / "ssh").chmod(0o755)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([sshd, "-Def", keys / "sshd_config"], stderr=subprocess.DEVNULL) as server:
        ping = [keys / "ssh", "-oBatchMode=yes", "npu", "true"]
        try:
            wait_until(lambda: subprocess.run(ping, capture_output=True).returncode == 0)
            yield f"{keys}{os.pathsep}{ENVIRONMENT['PATH']}"
        finally:
            server.terminate()


@pytest.fixture
def project(tmp_path):
    """With its copy's folder. Both names need quoting."""
    here, there = tmp_path / "here: it's", tmp_path / "there" / "our 'copy' $x"
    (here / "src").mkdir(parents=True)
    there.parent.mkdir()
    setup = there.parent / "set env.sh"
    setup.write_text(f"[[ -n bash ]] && export PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH\n")
    settings = {
        "remote-folder": str(there),
        "remote-setup": str(setup),
        "remote-variables": ["OMP_NUM_THREADS=1", "GREETING=a 'b' $c"],
    }
    (here / "hotfuse.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    )
    return here, there


def test_record_and_verify_run_there_and_bring_the_result_back(host, project):
    here, there = project
    tell = "import json, os\njson.dump([sys.argv[2:], os.environ['GREETING']], open('told.json', 'w'))\ntry:"
    (here / "src" / "net.py").write_text(INFERENCE.replace("try:", tell))
    (here / ".gitignore").write_text("data\n")
    (here / "data").write_text("")
    done = run(
        here / "src", "record", "--remote", "npu", "--", "python", "net.py", "9", *ARGUMENTS, PATH=host
    )
    assert json.loads((there / "src" / "told.json").read_text()) == [ARGUMENTS, "a 'b' $c"]
    recording = Path(done.stdout.strip())
    assert recording.is_relative_to(here) and manifest(recording)["remote"] == "npu"
    assert calls_of("aten::linear", here, recording) == 3

    [result] = report(here, "verify", "--remote", "npu", PATH=host)["results"]
    assert (result["rule"], result["equal"]) == ("unfused-silu", True)
    assert {path.name for path in there.parent.iterdir()} == {there.name, "set env.sh"}
    assert not (there / "data").exists() and not list((there / ".hotfuse" / "jobs").iterdir())


def test_a_model_is_tuned_where_it_lives(host, project, tmp_path):
    here, there = project
    model, tuned = there.parent / "it's 模.onnx", there.parent / "-out $x.onnx"
    onnx.save(transformer_block(), model)
    ask = ["onnx", f"~/there/{model.name}", "--target", "cpu", "--opt-level", "3", "--opset", "20"]
    setup = there.parent / "set env.sh"
    setup.write_text(f"export PATH={shlex.quote(str(Path(BINARY).parent))}:$PATH\n")

    found = report(here, *ask, "--remote", "npu", "-o", tuned, PATH=host)
    assert found["nodes_after"] == len(onnx.load(tuned).graph.node) < found["nodes_before"]
    assert_same_outputs(model, tuned)
    page = run(here, *ask, "--remote", "npu", "--format", "html", PATH=host).stdout
    assert page == run(tmp_path, "onnx", f"there/{model.name}", *ask[2:], "--format", "html").stdout
    missing = run(here, "onnx", "absent.onnx", "--remote", "npu", code=2, PATH=host)
    assert "hotfuse failed on npu" in missing.stderr and "absent.onnx" in missing.stderr
    assert not there.exists() and not missing.stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["cancelled", "killed"])
@pytest.mark.parametrize("where", [["--remote", "npu"], []], ids=["there", "here"])
def test_the_script_and_its_children_end_with_hotfuse(host, project, where, ending):
    here, there = project
    pids = (there if where else here) / "pids"
    command = [BINARY, "record", *where, "--", "sh", "-c", "sleep 600 & echo $$ $! > new; mv new pids; wait"]
    environment = ENVIRONMENT | {"PATH": host, "TMPDIR": str(here.parent)}
    with subprocess.Popen(command, cwd=here, env=environment, stdin=subprocess.DEVNULL) as recording:
        wait_until(pids.exists)
        recording.send_signal(ending)
    wait_until(lambda: all(map(has_ended, pids.read_text().split())))
    if ending == signal.SIGINT:
        assert recording.returncode == 2
        assert [path.name for path in (here / ".hotfuse" / "profiles").iterdir()] == [".gitignore"]


@pytest.mark.parametrize("where", [["--remote", "npu"], []], ids=["there", "here"])
def test_a_detached_child_has_ended_when_record_has(host, project, where):
    here, there = project
    (here / "net.py").write_text(DETACHING + INFERENCE)
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            run(here, "record", *where, "--", "python", "net.py", "9", PATH=host)
            assert bystander.poll() is None
        finally:
            bystander.kill()
    pids = ((there if where else here) / "pids").read_text().split()
    assert [has_ended(pid) for pid in pids] == [True] * 3


@pytest.mark.parametrize("where", [["--remote", "npu"], []], ids=["there", "here"])
def test_a_detached_child_ends_when_hotfuse_is_killed(host, project, where):
    here, there = project
    (here / "detach.py").write_text(f"{DETACHING}time.sleep(600)\n")
    pids = (there if where else here) / "pids"
    command = [BINARY, "record", *where, "--", "python", "detach.py"]
    environment = ENVIRONMENT | {"PATH": host, "TMPDIR": str(here.parent)}
    with subprocess.Popen(command, cwd=here, env=environment, stdin=subprocess.DEVNULL) as recording:
        wait_until(pids.exists)
        recording.kill()
    wait_until(lambda: all(map(has_ended, pids.read_text().split())))


def copied(there):
    paths = (path.relative_to(there) for path in there.rglob("*") if path.is_file())
    return {str(path) for path in paths if path.parts[0] != ".hotfuse"}


def test_keys_and_credentials_stay_here(host, project, tmp_path):
    here, there = project
    key = (tmp_path / "keys" / "user").read_text()
    private = {
        "deploy": key,
        "src/account.json": json.dumps({"private_key": key}),
        "run.yaml": "hub: hf_" + "A1b2" * 9,
        "aws.ini": "[default]\naws_secret_access_key = made-up",
        ".env": "",
        "prod.env": "",
        "id_ed25519": "",
        "server.pem": "",
        "kaggle.json": "",
        "credentials.json": "",
        "wandb_api_key.txt": "",
        "secrets/database": "",
    }
    needed = ["src/secrets.py", "tokenizer.json", "special_tokens_map.json", "tokens.txt", "keys.csv"]
    for name, text in (private | dict.fromkeys(needed, "{}")).items():
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text(text)
    # This brings a hidden file back into the walk.
    (here / ".gitignore").write_text("!.env\n")

    done = run(here, "record", "--remote", "npu", "--", "true", code=2, PATH=host)
    assert copied(there) == {"hotfuse.toml", *needed}
    assert "keys and credentials are not copied: .env, aws.ini," in done.stderr


@pytest.fixture
def large_project(project, host, tmp_path):
    """Gives the copy of its large file. The file is all holes, and `rsync` is told to keep them."""
    here, there = project
    (here / "data").mkdir()
    with open(here / "data" / "shard", "wb") as shard:
        shard.truncate(1_000_000_001)
    (here / "data" / "labels").write_text("")
    rsync = tmp_path / "keys" / "rsync"
    rsync.write_text(f'#!/bin/sh\nexec {program("rsync")} --sparse "$@"\n')
    rsync.chmod(0o755)
    return there / "data" / "shard"


def test_a_large_copy_is_listed_and_needs_consent_once(host, project, large_project):
    here, there = project
    command = ["--remote", "npu", "--", "touch", "ran"]
    refused = run(here, "record", *command, code=2, PATH=host).stderr
    assert "data/: 954 MiB in 2 files" in refused and "hotfuse.toml" in refused and "--yes" in refused
    assert not copied(there)

    run(here, "record", "--yes", *command, code=2, PATH=host)
    assert large_project.stat().st_size == 1_000_000_001
    (there / "ran").unlink()
    assert "to be copied" not in run(here, "record", *command, code=2, PATH=host).stderr
    assert (there / "ran").exists()


@pytest.mark.parametrize("answer", [b"y\n", b"\n", None], ids=["yes", "no", "interrupted"])
def test_a_terminal_is_asked_about_a_large_copy(host, project, large_project, answer):
    ours, theirs = pty.openpty()
    command = [BINARY, "record", "--remote", "npu", "--", "true"]
    environment = ENVIRONMENT | {"PATH": host}
    with subprocess.Popen(command, cwd=project[0], env=environment, stdin=theirs, stderr=theirs) as recording:
        os.close(theirs)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 1024)
        if answer is None:
            recording.send_signal(signal.SIGINT)
        else:
            os.write(ours, answer)
    os.close(ours)
    assert b"data/: 954 MiB" in shown
    assert large_project.exists() == (answer == b"y\n")


def test_an_editor_is_asked_about_a_large_copy(host, project, large_project, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "PATH", host)
    editor = Editor(project[0])
    record = {"command": "hotfuse.record", "arguments": [{"command": "true", "remote": "npu"}]}
    with editor.server:
        for choice in [None, {"title": "Cancel"}, {"title": "Copy"}]:
            assert not large_project.exists()
            editor.send(id="record", method="workspace/executeCommand", params=record)
            question = editor.is_told("window/showMessageRequest", "data/: 954 MiB")
            editor.send(id=question["id"], result=choice)
            editor.wait(lambda message: message.get("id") == "record")
    assert large_project.exists()


def test_each_trouble_with_the_host_has_its_message(host, project):
    here, there = project

    def complaint(name, program="true"):
        return run(here, "record", f"--remote={name}", "--", program, code=2, PATH=host).stderr

    assert "down cannot be reached" in complaint("down") and "Connection refused" in complaint("down")
    assert "not a host's name" in complaint("-oProxyCommand=true")
    there.mkdir()
    (there / "theirs").write_text("")
    assert "holds files that hotfuse did not put there" in complaint("npu")
    assert [path.name for path in there.iterdir()] == ["theirs"]
    (there / "theirs").unlink()
    assert "`pithon` was not found on npu" in complaint("npu", "pithon")
    (there.parent / "set env.sh").unlink()
    assert "the set-up on npu failed" in complaint("npu")


def test_two_ranks_run_the_candidate_sources_there_and_change_no_file(host, project):
    here, there = project
    script = INFERENCE.replace("sigmoid", "tanh").replace("try:", "torch.save(1, 'model.pt')\ntry:")
    plant(here, "scaled", script=script)
    command = ["torchrun", "--standalone", "--nproc-per-node", "2", "train.py", "9"]
    options = ["--remote", "npu", "--select", "scaled", "--format", "json"]
    done = run(here, "tune", *options, "--", *command, PATH=host)

    [candidate] = json.loads(done.stdout)["candidates"]
    assert candidate["reason"].startswith("changes results")
    assert (there / "train.py").read_text() == script
    assert (there / "model.pt").read_text() == "trained"
