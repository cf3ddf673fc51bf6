"""Putting the bundled extension into an editor."""

import json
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


class EditorProblem(Exception):
    pass


def installed_editors() -> list[str]:
    return [path for name in EDITORS if (path := shutil.which(name))]


def install_extension(editor: str | None, editor_arguments: Sequence[str] = ()) -> str:
    """Returns the editor's path."""
    path = shutil.which(editor) if editor else next(iter(installed_editors()), None)
    if path is None:
        raise EditorProblem(
            f"Found no editor: looked for {editor or ', '.join(EDITORS)} on PATH. Name yours with --editor, "
            f'or choose "Extensions: Install from VSIX" in it and pick {VSIX}'
        )
    with tempfile.TemporaryDirectory() as folder:
        vsix = Path(shutil.copy(VSIX, folder))
        # An editor started from the desktop does not have this environment on its PATH.
        python = sys.executable if interpreter.frameworks(sys.executable) else None
        with zipfile.ZipFile(vsix, "a") as archive:
            archive.writestr(
                "extension/installed.json", json.dumps({"server": sys.executable, "python": python})
            )
        _run(path, *editor_arguments, "--install-extension", str(vsix), "--force")
    return path


def extension_version(editor: str) -> str | None:
    listed = (line.partition("@") for line in _run(editor, "--list-extensions", "--show-versions").split())
    return next((version for name, _, version in listed if name == EXTENSION_ID), None)


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EditorProblem(f"Could not run {command[0]}: {error}") from None
    if done.returncode:
        raise EditorProblem(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout
