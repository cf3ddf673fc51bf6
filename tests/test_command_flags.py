"""Each flag, with literal values, on a small TensorFlow graph at the terminal."""

import json
import re
import sys
import textwrap

import numpy as np
import pytest

from dap_client import Script
from prompts import Terminal, column

pytestmark = pytest.mark.xdist_group("command flags")

SCRIPT = """
import itertools
import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python import debug as tf_debug
tf.disable_v2_behavior()
x = tf.placeholder(tf.float32, [2, 3], name="x")
count = tf.Variable(0, name="count")
hidden = tf.nn.relu(x, name="hidden/Relu")
logs = tf.log(hidden, name="logs")
with tf.control_dependencies([tf.assign_add(count, 1, name="tick")]):
    total = tf.reduce_sum(hidden, name="total")
big = tf.reshape(tf.range(3000.0), [30, 100], name="big")
words = tf.constant(["a\\x1b[2J", "数据"], name="words")
loop = tf.while_loop(lambda v: v < 5, lambda v: tf.multiply(v, 2.0, name="twice"), [1.0])
sess = tf.Session()
sess.run(count.initializer)
sess = tf_debug.LocalCLIDebugWrapperSession(sess, ui_type="readline")
sess.add_tensor_filter("is_large", lambda datum, tensor: datum.node_name == "total" and tensor > 1000)
sess.add_tensor_filter("faulty", lambda datum, tensor: 1 / 0)
for step in itertools.count():
    fed = np.array([[-2, 0.5, 1], [2, 3, 4]]) * (1000 if step % 50 == 49 else 1)
    sess.run([logs, total, big, words, loop], {x: fed})
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("flags") / "我的 模型" / "net.py"
    path.parent.mkdir()
    path.write_text(textwrap.dedent(SCRIPT).lstrip("\n"), encoding="utf-8")
    return Script(path)


@pytest.fixture(scope="module")
def terminal(script, pytestconfig):
    opened = Terminal(pytestconfig.getoption("--model-python") or sys.executable, script)
    yield opened
    opened.close()


@pytest.fixture
def ask(terminal):
    """After a run of the usual feed."""
    while "Paused after" not in terminal("run") or "-2000" in terminal("ri"):
        pass
    return terminal


def number_of(text):
    return int(re.search(r"[Rr]un (\d+)", text)[1])


def names(ask, flags):
    return column(ask(f"lt {flags}"), "tensor")


def test_the_prompt_opens_before_the_wrapped_sessions_first_run(terminal):
    assert terminal.greeting.endswith(
        "Run 2: Session.run, about to begin\nFetches: logs:0, total:0, big:0, words:0, while/Exit:0\n"
        "1 feed\n  x:0  f32[2,3] [[-2.0, 0.5, 1.0], [2.0, 3.0, 4.0]]\n"
    )


def test_list_tensors(ask):
    assert names(ask, "-n hidden") == ["hidden/Relu:0"]
    assert names(ask, "-n Relu") == []
    assert (
        names(ask, "-t Relu|Log$") == names(ask, "-t Relu|Log$ -s timestamp") == ["hidden/Relu:0", "logs:0"]
    )
    assert names(ask, "-n big$|to|hid -s dump_size") == ["total:0", "hidden/Relu:0", "big:0"]
    assert names(ask, "-n big$|to|lo -s op_type") == ["logs:0", "big:0", "total:0"]
    assert names(ask, "-n big$|to|lo -s tensor_name -r") == ["total:0", "logs:0", "big:0"]
    assert names(ask, "-f has_inf_or_nan") == ["logs:0"]
    assert names(ask, "-f has_inf_or_nan -fenn lo") == []
    assert names(ask, "-n while/twice$") == ["while/twice:0"] * 3
    assert re.fullmatch(
        r"1 tensor in run \d+\nt \(ms\) +size +shape +op +tensor\n"
        r" +[\d.]+ +12 kB  f32\[30,100\]  Reshape  big:0",
        ask("list_tensors --node_name_filter big$"),
    )


def test_print_tensor(ask, script):
    assert ask("pt hidden/Relu:0").split("\n") == [
        "hidden/Relu:0  f32[2,3] [[0.0, 0.5, 1.0], [2.0, 3.0, 4.0]]",
        "[0, 0] 0.0  0.5  1.0",
        "[1, 0] 2.0  3.0  4.0",
    ]
    assert ask("print_tensor hidden/Relu:0[1:2, ::2]").endswith("f32[1,2] [[2.0, 4.0]]\n[0, 0] 2.0  4.0")
    assert ask("pt x -r [[-inf,-1], [3,inf]]").split("\n")[1:] == [
        "3 of 6 elements are in the ranges, and marked with *.",
        "[0, 0] -2.0*  0.5   1.0",
        "[1, 0]  2.0   3.0*  4.0*",
    ]
    assert "\nelements: 6  zeros: 1  NaN: 0  +Inf: 0  -Inf: 1  min: -0.693" in ask("pt logs -s")
    assert ask("pt while/twice") == "while/twice:0 (-n 2 of 0 to 2)  f32[] 8.0"
    assert ask("pt while/twice -n 1") == "while/twice:0 (-n 1 of 0 to 2)  f32[] 4.0"
    assert ask("pt big").split("\n")[3:6] == [
        "[2, 0]    200.0   201.0   202.0  …  297.0   298.0   299.0",
        "…",
        "[27, 0]  2700.0  2701.0  2702.0  … 2797.0  2798.0  2799.0",
    ]
    assert ask("@[10,0]").split("\n")[::3] == ["[10, 0] = 1000.0", "[10, 0]  1000.0* 1001.0  1002.0  1003.0"]
    assert ask("@10,0") == ask("@[10,0]")
    assert len(re.findall(r"\d\.0", ask("pt big -a").partition("\n")[2])) == 3000
    assert ask("/ 15[036]0").startswith("Match 1 of 3, on line 152\n")
    assert ask("/").startswith("Match 2 of 3, on line 154\n")
    assert ask("/").startswith("Match 3 of 3, on line 157\n")
    assert ask("pt big[2,:3] -w 'my file'").endswith("Wrote my file.npy.")
    assert np.load(script.path.parent / "my file.npy").tolist() == [200, 201, 202]
    assert "\x1b" not in ask("pt words -w words.npy")
    assert np.load(script.path.parent / "words.npy")[1].decode() == "数据"


def test_print_feed_and_eval(ask, script):
    assert ask("print_feed x:0[0] -r [0,1] -s -n 0").split("\n")[::3] == [
        "x:0[0]  f32[3] [-2.0, 0.5, 1.0]",
        "[0] -2.0   0.5*  1.0*",
    ]
    assert ask("pf x -a -w fed.npy").endswith(
        "Wrote fed.npy.\n[0, 0] -2.0   0.5   1.0\n[1, 0]  2.0   3.0   4.0"
    )
    assert ask("eval np.sum(`hidden/Relu:0`) > 10") == "np.sum(`hidden/Relu:0`) > 10  bool[] True"
    assert ask('ev "(`x` @ `x`.T)[0]" -w product').endswith("f32[2] [5.25, 1.5]\nWrote product.npy.")
    assert np.load(script.path.parent / "product.npy").tolist() == [5.25, 1.5]
    assert ("left out" in ask("eval -`big`"), "left out" in ask("eval -a -`big`")) == (True, False)
    assert ask("eval `big`.shape, 'a  b'") == "((30, 100), 'a  b')"


def test_nodes(ask, script):
    assert ask("node_info total").split("\n") == [
        "Node total",
        "  op: Sum",
        "  outputs: f32[]",
        "  pass: forward",
        f"  site: {script.path}:11",
        "2 inputs",
        "  [Relu] hidden/Relu:0",
        "  [Const] Const:0",
        "0 recipients",
    ]
    assert "\n1 control input\n  [AssignAdd] tick\n" in ask("ni Const")
    assert ask("ni -a total:0").endswith("3 attributes\n  T: float32\n  Tidx: int32\n  keep_dims: False")
    assert ask("ni -d while/twice").endswith(
        "3 values\n" + "\n".join(f"  while/twice:0 -n {n}  f32[] {2 << n}.0" for n in range(3))
    )
    assert ask("ni -t logs").endswith(f'{script.path}:9 in <module>\n    logs = tf.log(hidden, name="logs")')
    assert ask("li total") == "Inputs of total\n|- hidden/Relu:0\n|- Const:0"
    assert ask("list_inputs -r total") == "Inputs of total\n|- hidden/Relu:0\n| |- x:0\n|- Const:0"
    assert ask("li -r -c -t -d 2 total").split("\n")[3:] == [
        "|- [Const] Const:0",
        "| |- [AssignAdd] tick (control) …",
    ]
    assert ask("li -r while/twice").count("(see above)") == 2
    assert ask("lo x") == "Recipients of x\n|- hidden/Relu"
    assert (
        ask("list_outputs -r -t x")
        == "Recipients of x\n|- [Relu] hidden/Relu\n| |- [Log] logs\n| |- [Sum] total"
    )
    assert (ask("lo tick"), ask("lo -c -d 2 tick")) == (
        "Recipients of tick",
        "Recipients of tick\n|- Const (control)\n| |- total",
    )


def test_sources(ask, script):
    assert ask("list_source -n hid|lo").split("\n")[1:] == [
        "nodes  tensors  first line  file",
        f"    2        2           8  {script.path}",
    ]
    assert (column(ask("ls -p .*net"), "file"), column(ask("ls -p net"), "file")) == ([str(script.path)], [])
    assert ask("print_source net.py -b 11 -m 2").split("\n")[1:5] == [
        '  11     total = tf.reduce_sum(hidden, name="total")',
        "     └ Const, total",
        '  12 big = tf.reshape(tf.range(3000.0), [30, 100], name="big")',
        "     └ range/start, range/limit and 6 more",
    ]
    assert "\n     └ Const:0, total:0\n" in ask("ps -t")


def test_run(ask):
    first = number_of(ask("run_info"))
    assert ask("run -t 3").startswith(f"Paused after run {first + 3}\n")
    assert ask("r -n").startswith(f"Run {first + 5}: Session.run, about to begin\n")
    assert ask("run -f has_inf_or_nan").startswith(f"Paused after run {first + 5}\n1 tensor in run ")
    assert ask("pt tick") == f"tick:0  i32[] {first + 4}"
    large = ask("run -f is_large -fenn lo")
    assert (number_of(large) % 50, column(large, "tensor")) == (1, ["total:0"])
    assert ask("run -f faulty").startswith("tensordbg: The filter faulty failed on x:0: ZeroDivisionError")
    assert column(ask("run --node_name_filter hid|to"), "tensor") == ["hidden/Relu:0", "total:0"]
    assert ask("pt logs") == "logs:0 was not kept: the filters of `run` left it out."
    assert column(ask("run --op_type_filter Log$"), "tensor") == ["logs:0"]
    assert column(ask("run --tensor_dtype_filter str"), "tensor") == ["words:0"]


def test_a_filter_passes_over_exempt_nodes(ask):
    ask("break total --hits 3")
    assert ask("run -f has_inf_or_nan -fenn logs").startswith("Paused at total")
    assert ask("break") == "1 breakpoint\nBreakpoint 1: total --hits 3, hit 3 times"
    assert ask("delete 1") == "Removed 1 breakpoint."
    assert "hit 3" not in ask("break")


def test_profile(ask):
    def nodes(flags):
        return column(ask(f"lp {flags}"), "node")

    assert ask("lp") == "This run was not profiled. `run -p` profiles the next."
    assert " whose nodes took " in ask("run -p")
    times = [float(each) for each in re.findall(r"\n *([\d.e+]+) us", ask("list_profile --time_unit us"))]
    assert (len(times), times) == (len(nodes("")), sorted(times, reverse=True))
    assert nodes("-n hid|lo|to -s node") == nodes("-n hid|lo|to -s line") == ["hidden/Relu", "logs", "total"]
    assert nodes("-t Relu|Log$ -s op_type -r") == ["hidden/Relu", "logs"]
    assert (nodes("--min_lineno 9 --max_lineno 10 -f .*net"), nodes("-f net")) == (["logs"], [])
    assert (nodes("-e >100s"), nodes("-o [0us,100s]")) == ([], nodes(""))
    assert re.search(r" 3  Mul +while/twice ", ask("lp"))
    assert re.search(r"\n *[\d.]+ ms +9 logs = ", ask("ps --time_unit ms"))


def test_config_and_spilling(ask, script):
    assert (
        ask("config show")
        == "graph_recursion_depth: 20\nmouse_mode: false\nmemory_budget_mib: 2048\ndisk_budget_mib: 16384"
    )
    assert "graph_recursion_depth: 1\n" in ask("config set graph_recursion_depth 1")
    assert ask("li -r total") == ask("li total")
    assert "mouse_mode: true" in ask("config set mouse_mode on")
    stored = script.path.parent / ".tensordbg" / "config.json"
    assert json.loads(stored.read_text()) == {"graph_recursion_depth": 1, "mouse_mode": True}

    ask("config set memory_budget_mib 0")
    ask("run")
    assert ask("lt -n big$").endswith("big:0   on disk")
    assert (ask("pt big[29,99]"), names(ask, "-f has_inf_or_nan")) == (
        "big:0[29,99]  f32[] 2999.0",
        ["logs:0"],
    )
    assert ask("eval `big`.sum()").endswith("f32[] 4.4985e+06")
    ask("config set disk_budget_mib 0")
    ask("run")
    assert ask("lt -n big$").endswith(
        "big:0   not kept\n1 tensor could not be kept. `config` has the budgets."
    )
    assert ask("pt big") == "big:0 is not kept."
    stored.write_text("{")
    assert ask("config").startswith("graph_recursion_depth: 20\n")
    assert {each.name for each in stored.parent.iterdir()} <= {
        ".gitignore",
        "config.json",
        "index",
        "findings",
    }


def test_output_to_a_file(ask, script):
    folder = script.path.parent
    assert ask("li total > 输入.txt") == ask("li total >输入.txt") == "Wrote 3 lines to 输入.txt."
    assert ask("li nothing > 输入.txt").startswith("Run ")
    assert (folder / "输入.txt").read_text(
        encoding="utf-8"
    ) == "Inputs of total\n|- hidden/Relu:0\n|- Const:0\n"
    assert ask('eval "1 > 0" > sum.txt') == "Wrote 1 line to sum.txt."
    assert ask("lt > missing/out.txt") == "Cannot write missing/out.txt: No such file or directory."
    assert ask("pt x -w .tensordbg/../.tensordbg/../missing/x").startswith("Cannot write ")
    assert ask("lt > .") == "Cannot write .: it is not a file."
    assert not list(folder.glob(".*.tmp"))


def test_help_and_version(ask):
    assert re.search(r"\nlt +list_tensors +List the run's tensors\.\n", ask("help"))
    assert ask("help run") == ask("run -h")
    assert "--tensor_dtype_filter REGEX" in ask("help run")
    assert re.match(r"tensordbg [\d.]+\nPython 3[\d.]+\nNumPy [\d.]+\nTensorFlow 2", ask("version"))
    assert all(ask(f"help {row.split()[0]}").startswith("usage: ") for row in ask("help").split("\n")[1:-3])


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("pt totl", "has no node named 'totl'. Did you mean total?"),
        ("pt total:1", "total has 1 output: total:0."),
        ("pt while/Merge", "while/Merge has 2 outputs: while/Merge:0, while/Merge:1."),
        ("pt x[", "Cannot take [ of shape [2, 3]: it is not a NumPy slice."),
        ("pt x[5]", "Cannot take [5] of shape [2, 3]: index 5 is out of bounds for axis 0 with size 2."),
        (
            "pt x -r [2,1]",
            "[2,1] is not a range such as [0,1], or a list of them such as [[-inf,-1],[1,inf]].",
        ),
        ("pt x -n 1", "x has run 1 time, so -n goes from 0 to 0."),
        ("pt words -s", "words:0 is string[2], whose elements are not real numbers."),
        ("pf y", "The run has no feed or argument named 'y'. It has: x:0."),
        ("lt -n *", "'*' is not a regular expression: nothing to repeat at position 0."),
        ("lt -z", "lt: unrecognized arguments: -z. See: help lt"),
        ("lt -f nan", "There is no filter 'nan'. There is: faulty, has_inf_or_nan, is_large."),
        ("lt -fenn x", "-fenn needs a filter, given with -f."),
        ("lt >", "After > there has to be the name of one file."),
        ("run -t 0", "run: argument -t/--times: '0' is not a whole number above 0. See: help run"),
        ("run -n -p", "-n keeps nothing, so it goes only with -t."),
        ("eval `x` +", "SyntaxError: invalid syntax (<expression>, line 1)"),
        ("eval exit(3)", "SystemExit: 3"),
        ("ps nets.py", "No node of this run comes from 'nets.py'. Did you mean net.py?"),
        (
            "list_tensor",
            "There is no command 'list_tensor'. Did you mean list_tensors, print_tensor, list_source?",
        ),
        ("config set mouse_mode 2", "mouse_mode takes true or false, not '2'."),
        ("break net.py:1", "net.py:1 computes nothing, so it has no node."),
        ("break total when 1", "A condition begins with if: break total if when 1"),
        ("delete 9", "There is no breakpoint 9. `break` lists them."),
        ("inject while/Exit 1.0", "This run is over. Stop at the node, with a breakpoint, and inject there."),
        ("@[9,9]", "@ goes to an element of the last tensor, and none has been printed at this stop."),
        ("/(", "'(' is not a regular expression: missing ), unterminated subpattern at position 0."),
    ],
)
def test_a_mistake_gets_one_line(ask, command, error):
    reply = ask(command)
    assert (reply[-len(error) :], reply.count("\n")) == (error, 0)
