"""Hatch runs this for every wheel, so that the wheel carries the extension."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildExtension(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        npm = shutil.which("npm")
        if npm is None:
            raise RuntimeError(
                "Building tensordbg's VS Code extension needs Node.js 20 or newer, and npm is not on PATH. "
                "Install it from https://nodejs.org, or with: conda install -c conda-forge nodejs"
            )
        folder = Path(self.root, "vscode-extension")
        installed = folder / "node_modules" / ".package-lock.json"
        if (
            not installed.exists()
            or installed.stat().st_mtime < (folder / "package-lock.json").stat().st_mtime
        ):
            subprocess.run([npm, "ci", "--no-audit", "--no-fund"], cwd=folder, check=True)
        subprocess.run([npm, "run", "package"], cwd=folder, check=True)
