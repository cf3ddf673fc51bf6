"""The native code of the tests and the samples, built once in a folder like a user's."""

import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from dap_client import Script

HERE = Path(__file__).parent


def compile_in(folder, *words):
    subprocess.run(["g++", "-O0", "-fPIC", *words], cwd=folder, check=True)


def copy_sources(folder):
    for each in [*HERE.glob("*.cc"), *(HERE.parent.parent / "samples" / "native").iterdir()]:
        if each.suffix in (".cc", ".cu", ".py"):
            shutil.copy(each, folder)


def at(d, script, *lines):
    return d.break_on_lines(*lines, script=script)


def shown(d):
    """The frames that an editor does not fold, each with its file's name and its line."""
    frames = (each for each in d.frames if each.get("presentationHint") != "subtle")
    return [(each["name"], each.get("source", {}).get("name"), each["line"]) for each in frames]


def place(script, marker, name):
    return name, script.path.name, script.line(marker)


def gdbs(d):
    return [each for each in psutil.Process(d.process.pid).children() if "gdb" in each.name()]


def source(folder, name):
    return Script(folder / name)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native") / "我的 算子"
    folder.mkdir()
    copy_sources(folder)
    compile_in(folder, "-g", "-shared", "sums.cc", "-o", "libsums.so")
    return folder


@pytest.fixture
def sums(built):
    return source(built, "sums.cc")
