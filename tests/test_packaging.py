"""From a clone to a working F5, outside the checkout."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from playwright.sync_api import expect

import tensordbg
from conftest import ROOT
from dap_client import NEWER_PYTHON, OLDER_PYTHON
from editor import SYSTEM_PATH, Editor

STRAYS = ["recording/recording.json", "adapter/tensordbg/.tensordbg/history"]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A repository of the working tree as it is. Nothing leads to the checkout from then on."""
    path = tmp_path / "repository"
    for name in succeed(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).is_file():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, path / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        succeed("git", *step, cwd=path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # The Node.js that comes with code-server is too old to build with.
    folders, last = os.get_exec_path(), os.path.dirname(shutil.which("code-server"))
    monkeypatch.setenv("PATH", os.pathsep.join(sorted(folders, key=last.__eq__)))
    monkeypatch.chdir(tmp_path)
    return path


def install(source, home):
    """Into a new environment of the newest Python. Returns its `tensordbg`."""
    succeed(NEWER_PYTHON, "-m", "venv", "--without-pip", home)
    succeed(
        sys.executable, "-m", "pip", "--python", home / "bin" / "python", "install", "--no-compile", source
    )
    return home / "bin" / "tensordbg"


def check_contents(wheel, clone):
    sources = {
        name.removeprefix("adapter/") for name in succeed("git", "ls-files", "adapter", cwd=clone).split()
    }
    with zipfile.ZipFile(wheel) as package:
        names = {name for name in package.namelist() if ".dist-info/" not in name}
        vsix = zipfile.ZipFile(io.BytesIO(package.read("tensordbg/tensordbg.vsix")))
    assert names == sources | {"tensordbg/tensordbg.vsix"}
    assert {name.rpartition(".")[2] for name in names} == {"py", "typed", "vsix"}
    tops = {name.split("/")[1] for name in vsix.namelist() if name.startswith("extension/")}
    assert tops == {"package.json", "readme.md", "dist", "syntaxes"}
    assert json.loads(vsix.read("extension/package.json"))["version"] == tensordbg.__version__


def debug_the_jax_sample(command, home, script):
    """The model's interpreter is the one on PATH, which has nothing of tensordbg."""
    editor = Editor(home, os.pathsep.join([str(OLDER_PYTHON.parent), SYSTEM_PATH]))
    options = ["--editor", editor.code_server, "--", *editor.options]
    succeed(command, "install-extension", *options, env=editor.environment)
    report = succeed(command, "doctor", *options, env=editor.environment)
    assert f"ok       {editor.code_server} has the extension." in report
    with editor.open(script.path) as window:
        window.toggle_breakpoint("state = jnp")
        window.press("F5")
        expect(window.stack.first).to_contain_text("advance/tanh (tanh) f32[32,8] iteration 0")
        window.press("F5")
        expect(window.stack.first).to_contain_text("iteration 1")
        expect(window.hover("state = .*tanh", indent=8)).to_contain_text("(vmap axis 0, iteration 1)")
        window.screenshot("stop")
        started = window.commands()
        servers = {each[-1]: each[0] for each in started if each[-1] in ("dap", "lsp")}
        assert servers == dict.fromkeys(("dap", "lsp"), str(command.with_name("python")))
        assert any(each[0] == str(OLDER_PYTHON) and each[-1] == str(script.path) for each in started)
        window.command("Remove All Breakpoints")
        window.press("F5")
        expect(window.terminal).to_contain_text("final loss")
        expect(window.stack).to_have_count(0)
        expect(window.line(r"error\W+predicted")).to_contain_text("sub f32[32]")
        window.screenshot("hints")


def test_a_wheel_from_a_git_url_gives_a_working_f5(tmp_path, clone, sample):
    # As in many a container, where npm then leaves out the tools that build the extension.
    environment = os.environ | {"NODE_ENV": "production"}
    succeed(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{clone.as_uri()}", env=environment)
    [wheel] = tmp_path.glob("*.whl")
    check_contents(wheel, clone)
    shutil.rmtree(clone)
    command = install(wheel, tmp_path / "我的 tools")
    debug_the_jax_sample(command, tmp_path / "editor", sample("jax_sequence.py"))


@pytest.mark.long
def test_pip_install_of_a_git_url_gives_a_working_f5(tmp_path, clone, sample):
    command = install(f"git+{clone.as_uri()}", tmp_path / "tools")
    shutil.rmtree(clone)
    debug_the_jax_sample(command, tmp_path / "editor", sample("jax_sequence.py"))


@pytest.mark.long
def test_an_sdist_of_an_untidy_clone_builds_and_installs(tmp_path, clone, sample):
    for name in STRAYS:
        (clone / name).parent.mkdir(exist_ok=True)
        (clone / name).touch()
    # The wheel is built from the sdist.
    succeed(install("build", tmp_path / "builder").with_name("python"), "-m", "build", "--outdir", ".", clone)
    [sdist], [wheel] = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.whl")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.partition("/")[2] in STRAYS]
    check_contents(wheel, clone)
    script = sample("jax_sequence.py")
    report = succeed(install(sdist, tmp_path / "tools"), "check", "--python", OLDER_PYTHON, script.path)
    assert report.endswith("tensordbg: No finding.\n")


@pytest.mark.long
@pytest.mark.parametrize("has_node", [False, True])
def test_building_without_a_recent_node_says_how_to_get_it(tmp_path, clone, has_node):
    node = ROOT / ".cache/code-server/bin/node"
    if has_node and not node.exists():
        pytest.skip("The old Node.js is the one that conda-forge's code-server brings.")
    path = str(node.parent if has_node else tmp_path)
    built = run(sys.executable, "-m", "pip", "wheel", "--no-deps", clone, env=os.environ | {"PATH": path})
    assert built.returncode == 1
    cause = f"{node} is {succeed(node, '--version').strip()}" if has_node else "node is not on PATH"
    assert f"needs Node.js 26 or newer, and {cause}." in built.stderr
    assert "Traceback" not in built.stderr


@pytest.mark.parametrize(("other", "version"), [(OLDER_PYTHON, "3 11"), (NEWER_PYTHON, "3 15")])
def test_the_other_interpreters_have_nothing_of_ours(other, version):
    code = "import importlib.util as u, sys; print(*sys.version_info[:2], *map(u.find_spec, sys.argv[1:]))"
    assert run(other, "-E", "-c", code, "tensordbg", "debugpy").stdout == f"{version} None None\n"
