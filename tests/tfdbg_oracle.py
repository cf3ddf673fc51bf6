"""Runs a script with real tfdbg watching its second `Session.run`, and prints what tfdbg makes of that."""

import json
import runpy
import sys
import tempfile

import tensorflow.compat.v1 as tf
from tensorflow.python.debug.lib import debug_data, debug_utils, source_utils

script, dumps, sessions = sys.argv[1], tempfile.TemporaryDirectory(), []
create, run = tf.Session.__init__, tf.Session.run


def create_unoptimized(session):
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    create(session, config=config)


def run_watched(session, fetches, feed_dict=None):
    sessions.append(session)
    options = tf.RunOptions(output_partition_graphs=True)
    if len(sessions) != 2:
        return run(session, fetches, feed_dict)
    debug_utils.watch_graph(options, session.graph, debug_urls=[f"file://{dumps.name}"])
    return run(session, fetches, feed_dict, options, metadata)


metadata = tf.RunMetadata()
tf.Session.__init__, tf.Session.run = create_unoptimized, run_watched
runpy.run_path(script)
dump = debug_data.DebugDumpDir(dumps.name, metadata.partition_graphs)
dump.set_python_graph(sessions[1].graph)
nodes = [name for name in dump.nodes() if not name.startswith("_")]
tensors = {}
for datum in dump.dumped_tensor_data:
    tensors.setdefault(datum.tensor_name, []).append(datum.get_tensor().tolist())
facts = {
    "ps": source_utils.annotate_source(dump, script),
    "ps -t": source_utils.annotate_source(dump, script, do_dumped_tensors=True),
    "tensors": tensors,
    "ops": {name: dump.node_op_type(name) for name in nodes},
}
for name, edges in {"li": dump.node_inputs, "lo": dump.node_recipients}.items():
    facts[name] = {node: [edges(node), edges(node, is_control=True)] for node in nodes}
print(json.dumps(facts))
