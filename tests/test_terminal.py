"""`tensordbg run` as a program: in a real pseudo-terminal, through pipes, and when things go wrong."""

import os
import subprocess
import sys

import pexpect
import psutil

from dap_client import OLDER_PYTHON
from prompts import Terminal, column

ENDLESS = """
    import time
    import torch

    model = torch.nn.Sequential(*[torch.nn.Linear(2, 2) for _ in range(20)])
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    for step in range(10**9):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        if step == 50:
            print("name?", input(), flush=True)
        if getattr(time, "is_done", False):
            print("asleep", flush=True)
            time.sleep(1000)
"""


def run(*arguments, commands="", **options):
    command = [sys.executable, "-m", "tensordbg", "run", *arguments]
    return subprocess.run(command, input=commands, capture_output=True, text=True, check=False, **options)


def test_in_a_pseudo_terminal(write, python):
    script = write(ENDLESS)
    pager = f"{sys.executable} -c \"import sys; print('paged', sys.stdin.read().count('addmm:0'))\""
    environment = os.environ | {
        "TERM": "xterm",
        "PAGER": pager,
        "MANPAGER": pager,
        "PROMPT_TOOLKIT_NO_CPR": "1",
    }

    environment |= {"LINES": "40", "COLUMNS": "120"}

    def start():
        arguments = ["-m", "tensordbg", "run", "--python", python, script.path.name]
        options = {"cwd": script.path.parent, "env": environment, "encoding": "utf-8", "timeout": 60}
        return pexpect.spawn(sys.executable, arguments, dimensions=(40, 120), **options)

    def type_(keys, expected):
        terminal.expect_exact("tensordbg>")
        terminal.send(keys)
        terminal.expect_exact(expected)

    terminal = start()
    type_("run -t 2\r", "\x1b[1mPaused after run 2\x1b[0m")
    type_("lt\r", "paged 20")
    type_("pt 19/add\t", "m:0")
    terminal.send("[0]\r")
    terminal.expect_exact("\x1b[36m19/addmm:0[0]\x1b[0m  f32[2] ")
    type_("half typed\x03", "tensordbg>")
    terminal.send("continue\r")
    terminal.expect_exact("continue")
    terminal.expect_exact("\x1b[?2004l")
    terminal.send("the script's own input\r")
    terminal.expect_exact("name? the script's own input")
    terminal.sendintr()
    terminal.expect_exact("Paused at ")

    type_("eval setattr(time, 'is_done', True)\r", "None")
    type_("continue\r", "asleep")
    terminal.sendintr()
    terminal.expect_exact("Ctrl-C again")
    terminal.sendintr()
    terminal.expect_exact("Paused in Python")
    family = psutil.Process(terminal.pid).children(True)
    type_("exit\r", pexpect.EOF)
    assert (terminal.wait(), psutil.wait_procs(family, 10)[1]) == (0, [])

    terminal = start()
    type_("\x1b[A\x1b[A\x1b[A\r", "None")
    terminal.expect_exact("tensordbg>")
    family = psutil.Process(terminal.pid).children(True)
    terminal.kill(9)
    assert [each for each in psutil.wait_procs(family, 10)[1] if each.status() != psutil.STATUS_ZOMBIE] == []


def test_a_module_in_another_interpreter_with_its_own_arguments(write, folder):
    (folder / "package").mkdir()
    write("SIZE = 3", "queue_size.py")
    script = write(
        """
        import sys
        import jax.numpy as jnp
        from queue_size import SIZE

        total = jnp.arange(SIZE).sum()
        print(__name__, sys.argv[1:], repr(sys.stdin.read()), total)
        sys.exit(7)
        """,
        "package/train.py",
    )
    arguments = ["--python", OLDER_PYTHON, "-m", "package.train", "--python", "x", "-m", "--help"]
    done = run(
        *arguments,
        commands="\ufeff# A comment.\r\n\r\nrun\r\npt reduce_sum\r\ncontinue\r\n",
        cwd=script.path.parent.parent,
    )
    assert "__main__ ['--python', 'x', '-m', '--help'] '' 3\n" in done.stdout
    # Its one run never ends, so it is shown when the script does.
    assert "Paused after run 1\n" in done.stdout
    assert "tensordbg> pt reduce_sum\nreduce_sum:0  i32[] 3\n" in done.stdout
    assert done.returncode == 7


def test_continuing_changes_nothing_and_an_error_stops_at_its_node(write, python, run_plain):
    text = """
        import torch

        torch.manual_seed(0)
        x = torch.randn(40, 40, requires_grad=True)
        x.prod(-1).sum().backward()
        print(x.grad.double().sum().item(), torch.linalg.svdvals(x.detach()).tolist())
    """
    plain = run_plain(write(text))
    ask = Terminal(python, write(f"{text}    bias = torch.ones(3)\n        y = x + bias\n"))
    printed, _, rest = ask("continue").partition("Traceback (most recent call last):\n")
    assert printed == plain
    assert rest.split("\n")[0].endswith('script.py", line 8, in <module>')
    assert "\nFailed at add in run 1\n" in rest
    assert ask("eval inputs[1]").startswith("inputs[1]  f32[3] [1.0, 1.0, 1.0]")
    ask("continue")
    assert ask.process.wait() == 1


def test_arguments_and_weights_of_an_eager_run(write, python):
    script = write("""
        import torch

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(2, 1)

            def forward(self, points, extra):
                return self.linear(points.mul_(2)) + extra["bias"]

        net = Net()
        with torch.no_grad():
            for _ in range(3):
                net(torch.tensor([[1.0, 2.0]]), extra={"bias": torch.zeros(1, dtype=torch.bfloat16)})
    """)
    ask = Terminal(python, script)
    ask("config set memory_budget_mib 0")
    ask("run")
    assert ask("pt linear/addmm").startswith("linear/addmm:0  f32[1,1] ")
    assert ask("lt -n linear/addmm").endswith("on disk")
    ask("config set memory_budget_mib 10")
    ask("run")
    assert ask("ri").split("\n")[1:] == [
        "2 arguments",
        "  points  f32[1,2] [[1.0, 2.0]]",
        "  extra['bias']  bf16[1] [0.0]",
    ]
    assert ask("pf extra['bias'][0]") == "extra['bias'][0]  bf16[] 0.0"
    assert ask("pt linear.weight[0]").startswith("linear.weight[0]  f32[2] ")
    assert column(ask("lt -n Net"), "tensor") == ["Net/mul_:0", "Net/add:0"]
    ask("run -t 5")
    assert "The script has ended after run 3." in ask.output
    ask.close()


def test_what_cannot_start_or_has_no_run(write, python):
    missing = run("nothing.py")
    assert (missing.returncode, missing.stderr) == (2, "The script nothing.py does not exist.\n")
    script = write("print('plain')")
    assert run("--python", "no-python", script.path).stderr == "The interpreter no-python does not exist.\n"
    done = run("--python", python, script.path, cwd=script.path.parent)
    assert done.stdout == "plain\ntensordbg: The script made no run, so the prompt did not open.\n"
    broken = run("--python", python, write("def f(:").path, cwd=script.path.parent)
    assert (broken.returncode, broken.stderr.splitlines()[-1]) == (1, "SyntaxError: invalid syntax")


def test_eager_ops_between_compiled_runs_and_a_long_scan(write, python):
    script = write("""
        import jax
        import jax.numpy as jnp

        @jax.jit
        def shrink(x):
            return jax.lax.scan(lambda h, _: (h, None), x - 1, length=2000)[0]

        x = jnp.array(4.5)
        for step in range(9):
            x = shrink(x * 1)
            print(step, jnp.log(x))
    """)
    ask = Terminal(python, script)
    assert "Cannot" not in ask("run")
    assert "\nRun 3: shrink, about to begin\n1 argument\n  x  f32[] 2.5" in ask("run -n")
    found = ask("run -f has_inf_or_nan")
    assert ("Paused after run 6\n" in found, column(found, "tensor")) == (True, ["log:0"])
    assert "tensordbg: nonfinite at log: log of -0.5 gives NaN" in found
    assert "no tensor passed" not in ask("run -t 50")
    ask.close()
