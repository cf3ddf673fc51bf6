import json
import os
import shutil
import subprocess
import sys
import zipfile

import tensordbg
from conftest import ROOT
from dap_client import NEWER_PYTHON


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_a_wheel_built_from_a_git_url_carries_the_extension(tmp_path):
    clone = tmp_path / "repository"
    for name in run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).stdout.splitlines():
        if (ROOT / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        subprocess.run(["git", *step], cwd=clone, check=True, capture_output=True)

    built = run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{clone.as_uri()}")
    assert built.returncode == 0, built.stderr
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as package, zipfile.ZipFile(package.open("tensordbg/tensordbg.vsix")) as vsix:
        manifest = json.loads(vsix.read("extension/package.json"))
        assert manifest["version"] == tensordbg.__version__
        assert b"registerDebugAdapterDescriptorFactory" in vsix.read("extension/dist/extension.js")


def test_doctor_and_install_extension_say_what_is_missing(tmp_path):
    def tensordbg_without_editor(*arguments):
        return run(sys.executable, "-m", "tensordbg", *arguments, env=os.environ | {"PATH": str(tmp_path)})

    doctor = tensordbg_without_editor("doctor", "--python", NEWER_PYTHON)
    assert doctor.returncode == 1
    assert "ok       TensorFlow 2.22" in doctor.stdout
    assert "problem  No editor on PATH" in doctor.stdout

    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    bare = tensordbg_without_editor("doctor", "--python", tmp_path / "bare" / "bin" / "python")
    assert "It has no supported framework" in bare.stdout
    assert "There is no python on PATH" in tensordbg_without_editor("doctor").stdout

    install = tensordbg_without_editor("install-extension")
    assert (install.returncode, "Install from VSIX" in install.stderr) == (1, True)


def test_the_second_interpreter_is_newer_and_has_nothing_of_ours():
    code = (
        "import importlib.util as u, sys; print(sys.version_info >= (3, 12), *map(u.find_spec, sys.argv[1:]))"
    )
    assert run(NEWER_PYTHON, "-c", code, "tensordbg", "debugpy").stdout == "True None None\n"
