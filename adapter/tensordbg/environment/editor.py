"""Putting the bundled extension into an editor."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import tensordbg
from tensordbg.environment import interpreter

EXTENSION_ID = "tensordbg.tensordbg"
VSIX = Path(tensordbg.__file__).with_name("tensordbg.vsix")
EDITORS = ("code", "code-insiders", "codium", "cursor", "code-server")
# There, VS Code puts its command on PATH only when asked to.
_ON_MACOS = "/Applications/Visual Studio Code.app/Contents/Resources/app/bin/code"
_NOTE = "installed.json"


class EditorProblem(Exception):
    pass


def find(editor: str | None) -> list[str]:
    """The path of the one that is named, or else of each that is installed."""
    names = [editor] if editor else EDITORS
    if found := [path for name in names if (path := shutil.which(name))]:
        return found
    if not editor and shutil.which(_ON_MACOS):
        return [_ON_MACOS]
    raise EditorProblem(
        f"No editor on PATH: looked for {', '.join(names)}. Name yours with --editor, "
        f'or choose "Extensions: Install from VSIX" in it and pick {VSIX}'
    )


def install_extension(editor: str | None, editor_arguments: Sequence[str] = ()) -> str:
    """Returns the editor's path."""
    require_bundle()
    path = find(editor)[0]
    with tempfile.TemporaryDirectory() as folder:
        # Without its permissions, since the package may be read-only.
        vsix = shutil.copyfile(VSIX, Path(folder, VSIX.name))
        # An editor started from the desktop does not have this environment on its PATH.
        python = sys.executable if interpreter.frameworks(sys.executable) else None
        with zipfile.ZipFile(vsix, "a") as archive:
            archive.writestr(f"extension/{_NOTE}", json.dumps({"server": sys.executable, "python": python}))
            oldest = json.loads(archive.read("extension/package.json"))["engines"]["vscode"].lstrip("^")
        try:
            _run(path, *editor_arguments, "--install-extension", str(vsix), "--force")
        except EditorProblem as problem:
            raise EditorProblem(f"{problem}\nThe extension needs VS Code {oldest} or newer.") from None
    return path


def require_bundle() -> None:
    if not VSIX.is_file():
        raise EditorProblem(f"This tensordbg lacks its extension, {VSIX}. Run `pip install .` in a clone.")


def extension_version(*editor: str) -> str | None:
    listed = (line.partition("@") for line in _run(*editor, "--list-extensions", "--show-versions").split())
    return next((version for name, _, version in listed if name == EXTENSION_ID), None)


def extension_folder(*editor: str) -> Path | None:
    """None if the editor does not tell."""
    # The command in a remote window's terminal lacks this option, and would open a window instead.
    if "remote-cli" in Path(editor[0]).parts:
        return None
    folders = map(Path, _run(*editor, "--locate-extension", EXTENSION_ID).splitlines())
    return next((each for each in folders if each.is_absolute() and os.path.isdir(each)), None)


def is_bundled_build(folder: Path) -> bool:
    """Two builds from git can have the same version."""
    with zipfile.ZipFile(VSIX) as archive, contextlib.suppress(OSError):
        return all(
            archive.read(name) == (folder / name.removeprefix("extension/")).read_bytes()
            for name in archive.namelist()
            if name.startswith("extension/dist/")
        )
    return False


def noted_server(folder: Path) -> str | None:
    """The interpreter that ran `install-extension`."""
    with contextlib.suppress(OSError, ValueError, LookupError):
        return str(json.loads((folder / _NOTE).read_bytes())["server"])
    return None


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EditorProblem(f"Could not run {command[0]}: {error}") from None
    if done.returncode:
        without_stack = re.sub(r"\n +at .*", "", done.stderr or done.stdout).strip()
        raise EditorProblem(f"{command[0]} failed: {without_stack or f'exit code {done.returncode}.'}")
    return done.stdout
