"""Hatch runs this for every wheel, so that the wheel carries the extension."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Any, NoReturn

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OLDEST_NODE = 26


class BuildExtension(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        npm = _find_npm()
        folder = Path(self.root, "vscode-extension")
        installed = folder / "node_modules" / ".package-lock.json"
        if (
            not installed.exists()
            or installed.stat().st_mtime < (folder / "package-lock.json").stat().st_mtime
        ):
            # With NODE_ENV=production, npm would leave out the tools that build it.
            _run(folder, npm, "ci", "--include=dev", "--no-audit", "--no-fund")
        _run(folder, npm, "run", "package")


def _find_npm() -> str:
    node, npm = shutil.which("node"), shutil.which("npm")
    if node is None or npm is None:
        _lacks_node(f"{'npm' if node else 'node'} is not on PATH")
    version = subprocess.run([node, "--version"], capture_output=True, text=True, check=False).stdout.strip()
    if not (major := re.match(r"v(\d+)", version)) or int(major[1]) < OLDEST_NODE:
        _lacks_node(f"{node} is {version or 'broken'}")
    return npm


def _lacks_node(cause: str) -> NoReturn:
    # Unlike another exception, this one reaches pip's output with no traceback.
    raise SystemExit(
        f"Building tensordbg's VS Code extension needs Node.js {OLDEST_NODE} or newer, and {cause}.\n"
        "Install it from https://nodejs.org, or with: conda install -c conda-forge nodejs\n"
        "A wheel that was built elsewhere installs without Node.js."
    )


def _run(folder: Path, npm: str, *arguments: str) -> None:
    if subprocess.run([npm, *arguments], cwd=folder, check=False).returncode:
        raise SystemExit(
            f"Could not build tensordbg's VS Code extension: `npm {' '.join(arguments)}` failed."
        )
