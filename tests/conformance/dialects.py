"""How each framework spells what the conformance cases need.

A case is a script that begins with a dialect's prelude. Functions such as `sin` and `total` are the
framework's own, so that their nodes stand on the case's lines.
"""

import sys
import textwrap
from dataclasses import dataclass

from dap_client import MINDSPORE_PYTHON


@dataclass(frozen=True)
class Dialect:
    name: str
    prelude: str
    # Decorators for compiled mode: a quick one, and the one that users have by default.
    compilers: tuple[str, str]
    # What its nodes call these ops.
    ops: dict[str, str]
    # A statement that adds `x` to the variable `v`.
    add_to_variable: str
    # A function `triple` whose derivative is given by hand, wrongly, as 7.
    custom_gradient: str
    # The heading of a loop that calls `body(h)` three times within a graph, where graphs have loops.
    three_times: str
    # A model called `model`, whose layer `first` has a 2 by 3 weight of ones called `weight`.
    model: str
    # The interpreter that has it.
    python: str = sys.executable

    def header(self, is_compiled):
        quick, usual = self.compilers if is_compiled else ["lambda function: function"] * 2
        return (
            f"{textwrap.dedent(self.prelude).strip()}\ncompiled, compiled_as_usual = ({quick}), ({usual})\n"
        )


TENSORFLOW = Dialect(
    "tensorflow",
    """
    import keras
    import numpy as np
    import tensorflow as tf
    from tensorflow import Variable as variable, cast, exp, ones, recompute_grad as recomputed
    from tensorflow import constant as array, reduce_sum as total, sin, tanh

    def seed():
        tf.random.set_seed(1)

    def noisy(x, key):
        return tf.nn.dropout(x, 0.5) + tf.random.normal(x.shape)

    def announce():
        tf.numpy_function(lambda: print("effect"), [], [])

    class Trainer:
        def __init__(self, loss_of, start, compiler=None):
            self.w, self.loss_of, self.optimizer = tf.Variable(start), loss_of, keras.optimizers.SGD(0.1)
            self.optimizer.build([self.w])
            self.step = (compiler or compiled)(self.descend)

        def descend(self, *args):
            with tf.GradientTape() as tape:
                loss = self.loss_of(self.w, *args)
            self.optimizer.apply([tape.gradient(loss, self.w)], [self.w])
            return loss

        def weights(self):
            return self.w.numpy().tolist()
    """,
    ("tf.function", "tf.function"),
    {"mul": "Mul", "add": "AddV2", "sin": "Sin", "tanh": "Tanh", "total": "Sum", "matmul": "MatMul"},
    "v.assign_add(x)",
    """
    @tf.custom_gradient
    def triple(x):
        def slope(given):
            changed = given * 7  # @backward
            return changed
        return x * 3, slope
    """,
    "tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, body(h)), (0, h))[1]",
    """
    class Layer(tf.Module):
        def __init__(self):
            self.weight = tf.Variable(tf.ones((2, 3)))
    class Model(tf.Module):
        def __init__(self):
            self.first, self._private = Layer(), 1
    model = Model()
    """,
)

PYTORCH = Dialect(
    "pytorch",
    """
    import functools
    import numpy as np
    import torch
    import torch.utils.checkpoint
    from torch import exp, ones, sin, sum as total, tanh, tensor as array, tensor as variable

    def cast(x, dtype):
        return x.to(getattr(torch, dtype))

    def recomputed(function):
        return functools.partial(torch.utils.checkpoint.checkpoint, function, use_reentrant=False)

    def seed():
        torch.manual_seed(1)

    def noisy(x, key):
        return torch.nn.functional.dropout(x, 0.5) + torch.randn(x.shape)

    def announce():
        print("effect")

    class Trainer:
        def __init__(self, loss_of, start, compiler=None):
            self.w, self.loss_of = torch.nn.Parameter(torch.tensor(start)), (compiler or compiled)(loss_of)
            self.optimizer = torch.optim.SGD([self.w], 0.1)

        def step(self, *args):
            loss = self.loss_of(self.w, *args)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            return loss.detach()

        def weights(self):
            return self.w.tolist()
    """,
    # Inductor takes many seconds for each function.
    ("functools.partial(torch.compile, fullgraph=True, backend='aot_eager')", "torch.compile"),
    {"mul": "mul", "add": "add", "sin": "sin", "tanh": "tanh", "total": "sum", "matmul": "m*m*"},
    "v.add_(x)",
    """
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 3

        @staticmethod
        def backward(context, given):
            changed = given * 7  # @backward
            return changed
    triple = Triple.apply
    """,
    "body(body(body(h)))",
    """
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(2, 3))
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self._private = Layer(), 1
    model = Model()
    """,
)

JAX = Dialect(
    "jax",
    """
    import jax
    import numpy as np
    import optax
    from jax import checkpoint as recomputed
    from jax.numpy import array, astype as cast, exp, ones, sin, sum as total, tanh

    def variable(values):
        return jax.new_ref(array(values))

    def seed():
        pass

    def noisy(x, key):
        keep, noise = jax.random.split(jax.random.key(key))
        return jax.random.bernoulli(keep, 0.5, x.shape) * x * 2 + jax.random.normal(noise, x.shape)

    def announce():
        jax.debug.callback(lambda: print("effect"), ordered=True)

    class Trainer:
        def __init__(self, loss_of, start, compiler=None):
            self.w, self.loss_of, self.optimizer = array(start), loss_of, optax.sgd(0.1)
            self.state = self.optimizer.init(self.w)
            self.compiled = (compiler or compiled)(self.descend)

        def descend(self, w, *args):
            loss, slope = jax.value_and_grad(self.loss_of)(w, *args)
            return loss, optax.apply_updates(w, self.optimizer.update(slope, self.state)[0])

        def step(self, *args):
            loss, self.w = self.compiled(self.w, *args)
            jax.effects_barrier()
            return loss

        def weights(self):
            return self.w.tolist()
    """,
    ("jax.jit", "jax.jit"),
    {
        "mul": "mul",
        "add": "add",
        "sin": "sin",
        "tanh": "tanh",
        "total": "reduce_sum",
        "matmul": "dot_general",
    },
    "jax.ref.addupdate(v, ..., x)",
    """
    @jax.custom_vjp
    def triple(x):
        return x * 3
    def slope(_, given):
        changed = given * 7  # @backward
        return (changed,)
    triple.defvjp(lambda x: (triple(x), None), slope)
    """,
    "jax.lax.scan(lambda h, _: (body(h), None), h, length=3)[0]",
    """
    import dataclasses
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        weight: jax.Array
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Model:
        first: Layer
        _private: int = dataclasses.field(default=1, metadata={"static": True})
    model = Model(Layer(ones((2, 3))))
    """,
)

MINDSPORE = Dialect(
    "mindspore",
    """
    import functools
    import mindspore as ms
    import numpy as np
    from mindspore import Tensor as array, nn, ops
    from mindspore.ops import exp, ones, sin, sum as total, tanh

    def variable(values):
        return ms.Parameter(array(values), name="w")

    def cast(x, dtype):
        return x.astype(getattr(ms, dtype))

    def recomputed(function):
        class Block(nn.Cell):
            def construct(self, x):
                return function(x)
        block = Block()
        block.recompute()
        return block

    def seed():
        global normal
        normal = ops.StandardNormal(1, 2)

    def noisy(x, key):
        # Its Dropout on the CPU differs from one launch to the next, whatever the seed.
        return x * (normal(x.shape) > 0)

    def announce():
        print("effect")

    class Trainer:
        def __init__(self, loss_of, start, compiler=None):
            w = self.w = variable(start)
            optimizer = nn.SGD([w], 0.1)

            def objective(*args):
                return loss_of(w, *args)

            differentiate = ms.value_and_grad(objective, None, [w])

            def descend(*args):
                loss, slopes = differentiate(*args)
                optimizer(slopes)
                return loss

            self.step = (compiler or compiled)(descend)

        def weights(self):
            return self.w.asnumpy().tolist()
    """,
    ("ms.jit", "ms.jit"),
    {"mul": "Mul", "add": "Add", "sin": "Sin", "tanh": "Tanh", "total": "Sum", "matmul": "MatMul"},
    "ops.assign_add(v, x)",
    """
    class Triple(nn.Cell):
        def construct(self, x):
            return x * 3

        def bprop(self, x, out, given):
            changed = given * 7  # @backward
            return (changed,)
    triple = Triple()
    """,
    "body(body(body(h)))",
    """
    class Layer(nn.Cell):
        def __init__(self):
            super().__init__()
            self.weight = ms.Parameter(ones((2, 3)))
    class Model(nn.Cell):
        def __init__(self):
            super().__init__()
            self.first, self._private = Layer(), 1
    model = Model()
    """,
    str(MINDSPORE_PYTHON),
)

DIALECTS = [TENSORFLOW, PYTORCH, JAX, MINDSPORE]
