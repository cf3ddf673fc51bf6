"""The frameworks that have a runtime, and their versions. Imports none of them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Support:
    title: str
    module: str
    # The first is the one to install.
    distributions: tuple[str, ...]
    oldest: tuple[int, int]
    newest: tuple[int, int]
    # For each set of modules that have all been imported, the runtime's module to install then.
    runtimes: dict[frozenset[str], str]

    @property
    def range(self) -> str:
        return "{}.{} to {}.{}".format(*self.oldest, *self.newest)

    def is_too_old(self, version: str) -> bool:
        return release(version) < self.oldest

    def remark(self, version: str) -> str:
        """Empty for a supported version."""
        if self.is_too_old(version):
            return (
                f"{self.title} {version} is not supported: tensordbg needs {self.range}, so only "
                f"Python can be debugged. Upgrade with: pip install --upgrade {self.distributions[0]}"
            )
        if release(version) > self.newest:
            return f"{self.title} {version} is newer than those that were tested ({self.range})."
        return ""


def release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


SUPPORTED = [
    Support(
        "TensorFlow",
        "tensorflow",
        ("tensorflow", "tensorflow-cpu", "tensorflow-intel", "tensorflow-macos", "tf-nightly"),
        oldest=(2, 18),
        newest=(2, 22),
        runtimes={
            frozenset({"tensorflow"}): "tensordbg.runtimes.tensorflow.install",
            frozenset({"tensorflow", "keras"}): "tensordbg.runtimes.tensorflow.keras",
            **{
                frozenset(
                    {"tensorflow", f"tensorflow.python.debug{module}"}
                ): "tensordbg.runtimes.tensorflow.tfdbg"
                for module in ("", ".wrappers.local_cli_wrapper", ".wrappers.hooks")
            },
        },
    ),
    Support(
        "PyTorch",
        "torch",
        ("torch",),
        oldest=(2, 9),
        newest=(2, 16),
        runtimes={
            frozenset({"torch"}): "tensordbg.runtimes.pytorch.install",
            frozenset(
                {"torch", "torch.distributed.distributed_c10d"}
            ): "tensordbg.runtimes.pytorch.distributed",
            frozenset({"torch", "torch._dynamo"}): "tensordbg.runtimes.pytorch.compiled",
        },
    ),
    Support(
        "JAX",
        "jax",
        ("jax",),
        oldest=(0, 10),
        newest=(0, 12),
        runtimes={
            frozenset({"jax"}): "tensordbg.runtimes.jax.install",
            frozenset({"jax", "optax"}): "tensordbg.runtimes.jax.optax",
            frozenset({"jax", "flax.linen"}): "tensordbg.runtimes.jax.linen",
        },
    ),
    Support(
        "MindSpore",
        "mindspore",
        ("mindspore",),
        oldest=(2, 10),
        newest=(2, 10),
        runtimes={frozenset({"mindspore"}): "tensordbg.runtimes.mindspore.install"},
    ),
]
