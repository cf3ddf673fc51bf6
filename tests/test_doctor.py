import ctypes
import json
import os
import platform
import shutil
import struct
import subprocess
import sys

import pytest

from dap_client import NEWER_PYTHON, OLDER_PYTHON
from editor import Editor
from tensordbg.environment.editor import VSIX


@pytest.fixture
def tensordbg(folder):
    def run(*arguments, env=None, prefix=(), **options):
        command = [*prefix, sys.executable, "-P", "-m", "tensordbg", *arguments]
        environment = env or os.environ | {"PATH": str(folder)}
        return subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False, **options
        )

    return run


def finding(done, text):
    """The line that has the text."""
    [line] = (line for line in done.stdout.splitlines() if text in line)
    return " ".join(line.split())


def test_a_machine_with_nothing_on_it(tensordbg, folder):
    (folder / ".tensordbg").write_text("A file is in the way.")
    doctor = tensordbg("doctor")
    assert doctor.returncode == 1
    assert finding(doctor, "no python").startswith("problem There is no python on PATH.")
    assert finding(doctor, "gdb").startswith(
        "note Breakpoints in C++ and CUDA need gdb, which is not on PATH"
    )
    assert finding(doctor, "editor").startswith("problem No editor on PATH")
    assert finding(doctor, "written").startswith(
        f"problem {folder}/.tensordbg cannot be written (Not a directory)"
    )
    install = tensordbg("install-extension")
    assert (install.returncode, "Install from VSIX" in install.stderr) == (1, True)


def test_what_the_models_interpreter_has(tensordbg, folder, tmp_path):
    (folder / "json.py").write_text("raise SystemExit('The working directory was imported.')")
    fine = tensordbg("doctor", "--python", OLDER_PYTHON)
    assert finding(fine, "TensorFlow").startswith("ok TensorFlow 2.22")
    assert finding(fine, "NumPy").startswith("ok NumPy 2.")

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python, [packages] = tmp_path / "bare/bin/python", tmp_path.glob("bare/lib/*/site-packages")
    # What an interrupted pip leaves behind.
    (packages / "~orch-2.13.0.dist-info").mkdir()
    bare = tensordbg("doctor", "--python", python)
    assert finding(bare, "framework").startswith("problem It has no supported framework")
    assert finding(bare, "NumPy").endswith(f'Run: {python} -m pip install "numpy>=1.26"')

    for name, version in {"numpy": "1.25.2", "torch": "2.8.0+cpu", "jax": "0.99.0"}.items():
        (record := packages / f"{name}-{version}.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    others = tensordbg("doctor", "--python", python)
    assert finding(others, "NumPy").startswith("problem It has NumPy 1.25.2")
    assert finding(others, "PyTorch").startswith("problem PyTorch 2.8.0+cpu is not supported")
    assert finding(others, "JAX").startswith("note JAX 0.99.0 is newer than those that were tested")


def forbid_ptrace():
    """With a seccomp filter, as a container does."""
    number = {"x86_64": 101, "aarch64": 117}[platform.machine()]
    load_number, unless_equal, answer, refuse, allow = 0x20, 0x15, 0x06, 0x50001, 0x7FFF0000
    steps = [
        (load_number, 0, 0, 0),
        (unless_equal, 0, 1, number),
        (answer, 0, 0, refuse),
        (answer, 0, 0, allow),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, prctl = 38, 22, ctypes.CDLL(None).prctl
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(program))) == 0


def test_whether_gdb_may_use_ptrace_and_the_platform(tensordbg, folder):
    (folder / "gdb").symlink_to(shutil.which("gdb"))
    assert finding(tensordbg("doctor"), "ptrace").startswith(f"ok {folder}/gdb is version ")
    # setarch makes the kernel report a 32-bit machine.
    doctor = tensordbg("doctor", preexec_fn=forbid_ptrace, prefix=[shutil.which("setarch"), "linux32"])
    assert "--cap-add SYS_PTRACE" in finding(doctor, "may not use it")
    assert finding(doctor, "untested").startswith("note Linux on ")


@pytest.mark.long
def test_an_extension_that_is_missing_or_stale(tensordbg, tmp_path):
    editor = Editor(tmp_path / "editor")

    def diagnosis():
        options = ["--python", NEWER_PYTHON, "--editor", "code-server", "--", *editor.options]
        doctor = tensordbg("doctor", *options, env=editor.environment)
        line = finding(doctor, editor.code_server)
        assert doctor.returncode == line.startswith("problem")
        return line.replace(editor.code_server, "it")

    advice = f"Run: tensordbg install-extension --editor it -- {' '.join(editor.options)}"
    assert diagnosis() == f"problem it does not have the extension. {advice}"
    editor.install_by_hand(VSIX)
    assert diagnosis() == "ok it has the extension."
    [installed] = editor.home.glob("extensions/tensordbg*")
    for server, start in [
        (NEWER_PYTHON, "note The extension in it runs the tensordbg in "),
        ("/gone/python", "problem The extension in it runs /gone/python, which is gone."),
    ]:
        (installed / "installed.json").write_text(json.dumps({"server": str(server)}))
        assert diagnosis().startswith(start)
    (installed / "dist/extension.js").write_text("// An earlier build.")
    assert diagnosis() == f"problem it has the extension of another build of tensordbg. {advice}"
    editor.install_with_tensordbg()
    assert diagnosis() == "ok it has the extension."
