"""An eager all-reduce is one node for each value. Its ops run on a pool of threads, all at once."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute.cross_device_ops import CollectiveAllReduce
from tensorflow.python.eager import context

from tensordbg.engine.checking.scribe import Op
from tensordbg.engine.checking.trail import Slot
from tensordbg.engine.engine import Engine
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.checking import probes

_OP = "CollectiveReduceV2"


def install(engine: Engine) -> None:
    reduce_all, reduce_own = (
        CollectiveAllReduce._all_reduce_per_replica_values,
        CollectiveAllReduce._all_reduce,
    )
    guard = engine.guard("stopping at an all-reduce")

    @replaces(CollectiveAllReduce, "_all_reduce")
    def reduce_unseen(*args: Any, **kwargs: Any) -> Any:
        with engine.looking() if context.executing_eagerly() else contextlib.nullcontext():
            return reduce_own(*args, **kwargs)

    @replaces(CollectiveAllReduce, "_all_reduce_per_replica_values")
    def reduce_as_nodes(self: Any, reduce_op: Any, per_replica_values: Any, options: Any) -> Any:
        results = reduce_all(self, reduce_op, per_replica_values, options)
        if context.executing_eagerly() and not engine.thread.is_looking:
            for given, result in zip(per_replica_values, results, strict=True):
                guard.call(_report, engine, given, result, reduce_op)
                engine.checks.guard.call(_check, engine, given, result, reduce_op)
        return results


def _report(engine: Engine, given: Any, result: Any, reduce_op: Any) -> None:
    if not engine.sees_eager_ops:
        return
    watch = engine.eager_run()
    attempt = watch.begin(_OP)
    attempt.node.attributes = lambda: {"reduce_op": reduce_op.name}
    inputs = [watch.tensor(f"replica {n}", ops.spec_of(each), each) for n, each in enumerate(_stored(given))]
    watch.finish(attempt, inputs, [Tensor("", ops.spec_of(each), each) for each in _stored(result)])


def _check(engine: Engine, given: Any, result: Any, reduce_op: Any) -> None:
    if engine.checks.is_on and probes.bad_among(engine, _stored(result)):
        is_sparse = isinstance(given.values[0], tf.IndexedSlices)
        op = Op(_OP, engine.thread.pass_, compute=None if is_sparse else functools.partial(_sum, reduce_op))
        inputs, outputs = ([Slot("", each) for each in _stored(value)] for value in (given, result))
        probes.trail_of(engine).record(op, inputs, outputs)


def _stored(value: Any) -> list[Any]:
    """The elements that each replica has. With one replica, a result is not wrapped."""
    each_replicas = value.values if isinstance(value, tf.distribute.DistributedValues) else [value]
    return [each.values if isinstance(each, tf.IndexedSlices) else each for each in each_replicas]


def _sum(reduce_op: Any, values: Sequence[Any]) -> list[Any]:
    divisor = len(values) if reduce_op is tf.distribute.ReduceOp.MEAN else 1
    return [tf.add_n(list(map(tf.convert_to_tensor, values))) / divisor] * len(values)
