"""The time that the default check adds to a training step, beside what the framework's own checker adds."""

import itertools
import statistics
import subprocess
import sys

from sides import DEBUGPY, ENVIRONMENT, SERVER, TENSORDBG, Side, under_debugger

MODES = {
    "pytorch": ["PyTorch eager", "torch.compile"],
    "jax": ["jax.jit", "jax.jit, donating", "JAX eager"],
    "tensorflow": ["Session", "tf.function", "TensorFlow eager"],
}
MODELS = ["MLP", "CNN", "transformer"]
# What the batch is multiplied by.
FACTORS = [1, 8]
ROUNDS, SECONDS = 15, 0.1


def at_terminal(*runner):
    def start(arguments):
        process = subprocess.Popen([sys.executable, *runner, SERVER, *arguments], env=ENVIRONMENT, stdout=2)
        return lambda: process.wait() == 0 or sys.exit("The script failed.")

    return start


def compare(framework, starts):
    words = ([f"checked.{framework}_models", *extra] for extra in ([], ["own_checker"], []))
    sides = [Side(start, each) for start, each in zip(starts, words, strict=True)]
    for case in itertools.product(MODES[framework], MODELS, FACTORS[: 1 if how == "F5" else None]):
        for side in sides * 3:
            side.time(case, 0)
        rounds = []
        for number in range(ROUNDS):
            times = {side: side.time(case, SECONDS) for side in sides[number % 3 :] + sides[: number % 3]}
            rounds.append((times[sides[0]], *(times[side] / times[sides[0]] for side in sides[1:])))
        (_, plain, _), (_, theirs, _), (low, ours, high) = map(
            statistics.quantiles, zip(*rounds, strict=True)
        )
        target = 1 + max((theirs - 1) / 2, 0.05)
        cells = [*map(str, case), f"{plain * 1e3:.1f} ms", f"{theirs:.2f}", f"{target:.2f}"]
        print(f"| {' | '.join(cells)} | {ours:.2f} ({low:.2f} to {high:.2f}) |", flush=True)
    for side in sides:
        side.close()


how, *frameworks = sys.argv[1:]
starts = [at_terminal(), at_terminal(), at_terminal("-m", "tensordbg", "check", "--python", sys.executable)]
if how == "F5":
    starts = [under_debugger(sys.executable, each) for each in (DEBUGPY, DEBUGPY, TENSORDBG)]
print(
    f"\nUnder {how}:\n\n| mode | model | batch | plain | own checker | target | tensordbg |\n|" + " --- |" * 7
)
for framework in frameworks:
    compare(framework, starts)
