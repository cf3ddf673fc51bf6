import subprocess
import sys
from pathlib import Path

from dap_client import Debugger, Script


def tensordbg(*arguments, cwd, commands=""):
    command = [sys.executable, "-m", "tensordbg", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, input=commands, capture_output=True, text=True, check=False)
    assert "A fault in tensordbg" not in done.stderr + done.stdout, done
    assert "Traceback" not in done.stderr or "error at" in done.stdout, done
    return done


def record(script, name, *options, arguments=(), code=0):
    folder, ours = script.path.parent, ["--python", sys.executable, "--record", name]
    done = tensordbg("check", *ours, *options, script.path.name, *arguments, cwd=folder)
    assert done.returncode == code, done
    return done


def source_in(recording, name="训练*.py"):
    [path] = Path(recording).glob(f"sources/*/{name}")
    return Script(path)


def opened_in_editor(recording, request, python=sys.executable, name="训练*.py"):
    """Stopped where it opens. Its script is the recording's copy."""
    d = Debugger(python, command=[python, "-m", "tensordbg", "dap"])
    request.addfinalizer(d.close)
    d.launch(source_in(recording, name), recording=recording.name, cwd=str(recording.parent)).stop()
    return d
