"""Loading tensordbg into the model's interpreter by path, so that it needs nothing installed there."""

from pathlib import Path

import tensordbg

_CODE = """
import importlib.util, sys
if sys.version_info < (3, 11):
    raise RuntimeError("tensordbg needs Python 3.11 or newer, and this is " + sys.version.split()[0])
spec = importlib.util.spec_from_file_location("tensordbg", {init!a}, submodule_search_locations=[{folder!a}])
sys.modules["tensordbg"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
importlib.import_module({module!a}).start(*{arguments!a})
"""


def code_to_call(module: str, *arguments: object) -> str:
    """Python that calls the module's `start`, and leaves `sys.path` as it is."""
    folder = Path(tensordbg.__file__).parent
    return _CODE.format(
        init=str(folder / "__init__.py"), folder=str(folder), module=module, arguments=arguments
    )
