"""Loading tensordbg into the model's interpreter by path, so that it needs nothing installed there."""

import importlib.util
import json
import os
from collections.abc import Mapping
from pathlib import Path

import tensordbg

FOLDER = Path(tensordbg.__file__).parent
RANK_VARIABLES = ("RANK", "LOCAL_RANK")
_CODE = """
import importlib.util, os, sys
if sys.version_info < (3, 11):
    raise RuntimeError("tensordbg needs Python 3.11 or newer, and this is " + sys.version.split()[0])
init = os.path.join(folder, "__init__.py")
spec = importlib.util.spec_from_file_location("tensordbg", init, submodule_search_locations=[folder])
sys.modules["tensordbg"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
importlib.import_module({module!a}).start(*{arguments!a})
"""
_UNPACK = """
import atexit, base64, io, os, shutil, tempfile, zipfile
folder, owner = tempfile.mkdtemp(prefix="tensordbg-"), os.getpid()
atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder, ignore_errors=True))
zipfile.ZipFile(io.BytesIO(base64.b64decode({packed!a}))).extractall(folder)
"""


def code_to_call(module: str, *arguments: object) -> str:
    """Python that calls the module's `start`, and leaves `sys.path` as it is."""
    return f"\nfolder = {str(FOLDER)!a}" + _CODE.format(module=module, arguments=arguments)


def code_to_carry(module: str, *arguments: object) -> str:
    """The same for a process that may be on another machine, so it brings the source along."""
    import base64
    import io
    import zipfile

    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in FOLDER.rglob("*.py"):
            archive.write(path, path.relative_to(FOLDER))
    unpack = _UNPACK.format(packed=base64.b64encode(packed.getvalue()).decode())
    return unpack + _CODE.format(module=module, arguments=arguments)


def debugpy_folder() -> str:
    spec = importlib.util.find_spec("debugpy")
    assert spec and spec.origin
    return os.path.dirname(spec.origin)


def rank_in(environment: Mapping[str, str]) -> list[str | None]:
    return [environment.get(name) for name in RANK_VARIABLES]


def environment_to_run(code: str, environment: Mapping[str, str], is_chosen: bool) -> dict[str, str]:
    """Has `boot/sitecustomize.py` run the code: in a chosen process, or else in the ranks it starts."""
    path = environment.get("PYTHONPATH")
    order = {"code": code, "path": path, "unless": None if is_chosen else rank_in(environment)}
    boot = os.pathsep.join(filter(None, [str(FOLDER / "jobs" / "boot"), path]))
    return {**environment, "PYTHONPATH": boot, "TENSORDBG_START": json.dumps(order)}
