import os
import re
import signal
import subprocess
import sys
import sysconfig
import textwrap
import venv
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from dap_client import OLDER_PYTHON, Debugger, Script
from shared_session import SharedSession

ROOT = Path(__file__).parent.parent

pytest_plugins = ["jobs", "natives", "runtime"]
# A shell ignores Ctrl-C for a job in the background, and the scripts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
# Idle threads of OpenMP would spin on the core that the other worker needs.
os.environ["OMP_WAIT_POLICY"] = "passive"
# On a busy machine, pydevd would take a slow listing for a deadlock, and announce the stop a second time.
os.environ["PYDEVD_UNBLOCK_THREADS_ON_VARIABLES_TIMEOUT"] = "-1"


def pytest_addoption(parser):
    parser.addoption("--model-python", help="Run every debug session with this interpreter alone.")
    parser.addoption("--full", action="store_true", help="Run the tests that are marked long too.")


def pytest_collection_modifyitems(config, items):
    globs = [line for line in (ROOT / "tests" / "long.txt").read_text().splitlines() if line[0] != "#"]

    def is_long(item):
        return item.get_closest_marker("long") or any(fnmatchcase(item.nodeid, f"*{each}*") for each in globs)

    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=list(filter(is_long, items)))
        items[:] = [each for each in items if not is_long(each)]


def pytest_generate_tests(metafunc):
    if "python" not in metafunc.fixturenames:
        return
    pythons = {"own": sys.executable}
    if metafunc.definition.get_closest_marker("both_pythons"):
        pythons["older"] = str(OLDER_PYTHON)
    if chosen := metafunc.config.getoption("--model-python"):
        pythons = {"chosen": os.path.abspath(chosen)}
    is_quick = metafunc.module.__name__ == "test_python_debugging"
    marks = {"older": [] if is_quick else [pytest.mark.long]}
    if metafunc.definition.get_closest_marker("xdist_group"):
        # Each interpreter has a shared session of its own.
        marks["older"].append(pytest.mark.xdist_group("older"))
    cases = [pytest.param(path, id=name, marks=marks.get(name, [])) for name, path in pythons.items()]
    metafunc.parametrize("python", cases)


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "我的 模型"
    path.mkdir()
    return path


@pytest.fixture
def write(folder):
    def write_script(text, name="训练 script.py"):
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return Script(folder / name)

    return write_script


@pytest.fixture
def sample(write):
    return lambda name: write((ROOT / "samples" / name).read_text(), name)


@pytest.fixture
def new_debugger(python):
    opened = []

    def open_debugger():
        opened.append(Debugger(python))
        return opened[-1]

    yield open_debugger
    for debugger in opened:
        debugger.close()


@pytest.fixture(scope="session")
def shared_sessions(tmp_path_factory):
    """Gives the session of a name. A failed test leaves its session busy, and the next gets a new one."""
    opened = {}

    def session(name, python, **configuration):
        for key in [key for key, each in opened.items() if key != (name, python) or not each.is_idle]:
            opened.pop(key).close()
        if not opened:
            folder = tmp_path_factory.mktemp("shared") / "我的 模型"
            folder.mkdir()
            opened[name, python] = SharedSession(python, folder, **configuration)
        return opened[name, python]

    yield session
    for each in opened.values():
        each.close()


@pytest.fixture
def d(request, shared_sessions, python):
    """The session of the test's group. "tensorflow 1" is for scripts that switch version 2 off."""
    [group, *_] = (
        each.args[0] for each in request.node.iter_markers("xdist_group") if each.args != ("older",)
    )
    return shared_sessions(group, python)


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An environment that has tensordbg, and no framework."""
    home = tmp_path_factory.mktemp("bare")
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.match("tensorflow|torch|jax|keras|flax|optax|ml_dtypes", each.name):
            (packages / each.name).symlink_to(each)
    return str(home / "bin" / "python")


@pytest.fixture
def debug(new_debugger):
    return lambda *args, **kwargs: new_debugger().launch(*args, **kwargs)


@pytest.fixture
def run_plain(python):
    def run(script, *arguments):
        command = [python, script.path, *arguments]
        done = subprocess.run(command, cwd=script.path.parent, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
