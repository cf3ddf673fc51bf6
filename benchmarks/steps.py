"""What tensordbg adds to a training step: with its check, without it, and with a breakpoint that waits."""

import functools
import itertools
import statistics

from sides import DEBUGPY, TENSORDBG, Side, at_terminal, under_debugger
from table import in_turns, ratios, row

MODES = {
    "pytorch": ["PyTorch eager", "torch.compile"],
    "jax": ["jax.jit", "jax.jit, donating", "JAX eager"],
    "tensorflow": ["Session", "tf.function", "TensorFlow eager"],
    "mindspore": ["MindSpore eager", "MindSpore graph"],
}
# Each with what its batch is multiplied by. Nothing was tuned on the last.
MODELS = [*itertools.product(["MLP", "CNN", "transformer"], [1, 8]), ("gated RNN", 1)]
WAITING = {
    "a far hit count": {"hitCondition": "1000000000"},
    "a false condition on the run": {"condition": "run == 1000000000"},
    "a false condition on the value": {"condition": "out.max() > 1e30"},
}
ROUNDS, SECONDS = 7, 0.07


def cases(framework, chosen):
    found = [(mode, *model) for mode in MODES[framework] for model in MODELS]
    found += [("PyTorch eager", "distilgpt2", 1)] * (framework == "pytorch")
    return [
        case
        for case in found
        if all((word.lstrip("^") in title(case)) != word.startswith("^") for word in chosen)
    ]


def title(case):
    mode, model, factor = case
    return f"{mode}, {model}{'' if factor == 1 else ', large'}"


def timed(sides, case):
    # One call may compile, and the next are observed for the index.
    for side in sides * 3:
        side.time(case, 0)
    # On two cores, MindSpore's steps vary far more than the others'.
    seconds, rounds = (0.2, 13) if case[0] in MODES["mindspore"] else (SECONDS, ROUNDS)
    plain, *others = in_turns([functools.partial(side.time, case, seconds) for side in sides], rounds)
    return f"{statistics.median(plain) * 1e3:.1f} ms", *(ratios(each, plain) for each in others)


def target_beside(checker):
    return 1 + max((checker - 1) / 2, 0.05)


def check_row(what, case, plain, theirs, ours):
    if case[0] in MODES["mindspore"]:
        return row(what, title(case), ours, 1.3, plain)
    checker = statistics.median(theirs)
    target = target_beside(checker)
    is_capped = what == "check" and case[0] in ("Session", "tf.function")
    return row(
        what,
        title(case),
        ours,
        min(target, 1.10) if is_capped else target,
        f"{plain}; checker {checker:.2f}x",
    )


def under_check(python, framework, chosen):
    starts = [at_terminal(python), at_terminal(python), at_terminal(python, "check")]
    sides = [Side(each, framework, n == 1) for n, each in enumerate(starts)]
    for case in cases(framework, chosen):
        check_row("check", case, *timed(sides, case))
    for side in sides:
        side.close()


def under_f5(python, framework, chosen):
    starts = [under_debugger(python, each) for each in (DEBUGPY, DEBUGPY, TENSORDBG)]
    starts.append(under_debugger(python, TENSORDBG, ["uncaught"]))
    sides = [Side(each, framework, n == 1) for n, each in enumerate(starts)]
    for case in cases(framework, chosen):
        plain, theirs, ours, unchecked = timed(sides, case)
        check_row("F5", case, plain, theirs, ours)
        row("checks off", title(case), unchecked, 1.03, plain)
    for side in sides:
        side.close()


def with_breakpoints(python, framework, chosen):
    sides = [Side(under_debugger(python, TENSORDBG), framework) for _ in range(2)]
    op = {"tensorflow": "op:Relu", "mindspore": "op:ReLU"}.get(framework, "op:relu")
    for case in cases(framework, ["transformer", *chosen]):
        for what, options in WAITING.items() if case[2] == 1 and "donating" not in case[0] else ():
            sides[1].debugger.break_on_nodes({"name": op} | options)
            plain, ours = timed(sides, case)
            row(what, title(case), ours, 1.5, plain)
    for side in sides:
        side.close()
