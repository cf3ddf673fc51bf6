"""Seeded random requests, sent without regard for whether the script is stopped. None may hang or change it."""

import random
import sys
import time

import pytest

from dap_client import OLDER_PYTHON, Debugger, Refused
from jobs import assert_all_end, family_of

# Each trains once for each file that the test makes, and until another file says that the editor has gone.
DRIVER = """
    def episode():
        w = start()
        for step in range(6):
            w = train(w, step)  # @call
        return np.asarray(w).tobytes().hex()  # @result

    results = set()
    while not (results and (os.path.exists("enough") or sys.argv[1:])):
        if (result := episode()) not in results:
            results.add(result)
            print("result", result, flush=True)
    print("ended", flush=True)
"""
MODELS = {
    "pytorch": """
        import os, sys, numpy as np, torch

        def start():
            torch.manual_seed(0)
            return torch.randn(4, 4)

        def train(w, step):
            w = w.clone().requires_grad_()
            optimizer = torch.optim.SGD([w], lr=0.1)
            h = torch.tanh(torch.nn.functional.dropout(torch.rand(3, 4)) @ w)  # @hidden
            loss = (h * h).mean()  # @loss
            loss.backward()
            optimizer.step()
            return w.detach()
    """,
    "jax": """
        import os, sys, numpy as np, jax, jax.numpy as jnp

        def start():
            return jax.random.normal(jax.random.key(0), (4, 4))

        def objective(w, x):
            h = jnp.tanh(x @ w)  # @hidden
            return (h * h).mean()  # @loss

        @jax.jit
        def train(w, step):
            return w - 0.1 * jax.grad(objective)(w, jax.random.uniform(jax.random.key(step), (3, 4)))
    """,
    # Stepping may round in another way, so these are whole numbers.
    "tensorflow": """
        import os, sys, numpy as np, tensorflow as tf

        count = tf.Variable(0.0)

        def start():
            count.assign(0.0)
            return tf.reshape(tf.range(16.0), (4, 4))

        @tf.function
        def update(w):
            with tf.GradientTape() as tape:
                tape.watch(w)
                h = tf.nn.relu(tf.ones((3, 4)) @ w)  # @hidden
                loss = tf.reduce_sum(h * count.assign_add(1.0))  # @loss
            return w - tape.gradient(loss, h)[0] * tf.eye(4)

        def train(w, step):
            return update(w)
    """,
}
NODES = ["op:tanh", "op:Relu", "gradients/*", "op:[Mm]ul", "*", "no such node", "train"]
EXPRESSIONS = [
    "w",
    "h",
    "out",
    "inputs",
    "np.sum(w)",
    "h * h",
    "1 / 0",
    "`no:0`",
    "run",
    "step",
    "lt",
    "ni",
    "(",
]
MOTIONS = ["continue", "next", "stepIn", "stepOut", "stepBack", "reverseContinue"]


class Monkey:
    def __init__(self, d, seed):
        self.d, self.random, self.thread = d, random.Random(seed), None

    def act(self):
        d, choose = self.d, self.random.choice
        self.thread = self.thread or d.request("threads")["threads"][0]["id"]
        match choose(["lines", "nodes", "pause", "move", "move", "move", "burst", "evaluate", "variables"]):
            case "lines":
                markers = self.random.sample(["hidden", "loss", "call", "result"], choose([0, 1, 2]))
                d.break_on_lines(*({"line": each} | self._options() for each in markers))
            case "nodes":
                d.break_on_nodes(
                    *(
                        {"name": each} | self._options()
                        for each in self.random.sample(NODES, choose([0, 1, 2]))
                    )
                )
            case "pause":
                d.request("pause", threadId=self.thread)
            case "move":
                d.request(choose(MOTIONS), threadId=self.thread)
            case "burst":
                for seq in [
                    d.send(choose([*MOTIONS, "pause", "stackTrace"]), threadId=self.thread) for _ in range(3)
                ]:
                    d.wait(lambda message, seq=seq: message.get("request_seq") == seq)
            case "evaluate" if self._frames():
                expression = choose(EXPRESSIONS)
                d.evaluate(
                    expression,
                    "watch" if expression == "run" else choose(["watch", "hover", "repl"]),
                    self._level(),
                )
            case "variables" if self._frames():
                d.children(choose(list(d.scopes(self._level()).values())))
        time.sleep(choose([0, 0, 0.01, 0.1]))

    def _options(self):
        return self.random.choice(
            [{}, {}, {"hitCondition": "2"}, {"condition": "run % 2"}, {"logMessage": "{w}"}]
        )

    def _frames(self):
        self.d.frames = self.d.request("stackTrace", threadId=self.thread)["stackFrames"]
        return self.d.frames

    def _level(self):
        return self.random.randrange(len(self.d.frames))


def play(d, seed):
    """Returns how many times it stopped."""
    monkey = Monkey(d, seed)
    for _ in range(monkey.random.randint(5, 30)):
        try:
            monkey.act()
        except Refused as refusal:
            assert "could not be handled" not in str(refusal), seed
    family = family_of(d.process)
    monkey.random.choice([lambda: d.request("disconnect"), d.process.stdin.close, d.process.kill])()
    assert_all_end(family)
    assert "A fault in tensordbg" not in d.output, (seed, d.output)
    return len(d.events("stopped"))


def results_in(output):
    return {line for line in output.splitlines() if line.startswith("result")}


def sessions(framework, python, first, count):
    marks = [pytest.mark.long, pytest.mark.timeout(1200)] * (first > 0)
    return pytest.param(
        framework, python, range(first, first + count), marks=marks, id=f"{framework}-{first}"
    )


@pytest.mark.parametrize(
    ("framework", "interpreter", "seeds"),
    [
        sessions("jax", sys.executable, 0, 5),
        sessions("jax", sys.executable, 100, 40),
        sessions("pytorch", sys.executable, 200, 70),
        sessions("tensorflow", sys.executable, 300, 40),
        sessions("tensorflow", str(OLDER_PYTHON), 400, 25),
        sessions("jax", str(OLDER_PYTHON), 500, 20),
    ],
)
def test_attached(start_job, write, folder, framework, interpreter, seeds):
    script = write(MODELS[framework].replace("\n        ", "\n    ") + DRIVER)
    expected = results_in(start_job(interpreter, script.path, "once").end())
    job = start_job(
        sys.executable,
        "-m",
        "tensordbg",
        "run",
        "--python",
        interpreter,
        "--listen",
        "0",
        "--on-finding",
        script.path,
    )
    job.expect("result")
    family = family_of(job.process)
    stops = []
    for seed in seeds:
        d = Debugger(interpreter).attach(script, "hidden", **job.configuration)
        # So the last editor has left it running.
        d.event("stopped")
        stops.append(play(d, seed))
    (folder / "enough").touch()
    assert results_in(job.end()) == expected and len(expected) == 1
    assert sum(stops) > 2 * len(seeds)
    assert_all_end(family)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1000, 1021))
def test_launched(debug, write, run_plain, seed):
    script = write(list(MODELS.values())[seed % 3].replace("\n        ", "\n    ") + DRIVER)
    d = debug(script, "hidden")
    d.stop()
    play(d, seed)
    assert results_in(d.stdout) <= results_in(run_plain(script, "once"))
