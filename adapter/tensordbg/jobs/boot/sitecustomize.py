"""Python runs this before the script, in a process that has the environment from `jobs/loading.py`."""

import json
import os
import sys


def _start() -> None:
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", ours)
    order = json.loads(os.environ.get("TENSORDBG_START", "null"))
    if order and order["unless"] != [os.environ.get("RANK"), os.environ.get("LOCAL_RANK")]:
        del os.environ["TENSORDBG_START"]
        # A launcher in between may have added to it.
        kept = [
            each
            for each in os.environ.pop("PYTHONPATH").split(os.pathsep)
            if each != os.path.dirname(__file__)
        ]
        if kept or order["path"] is not None:
            os.environ["PYTHONPATH"] = os.pathsep.join(kept)
        exec(order["code"], {})


_start()
