"""Cuts a copy of a pipeline's graph off from the state that the script's pipeline has."""

from typing import Any

# With its own state, the copy would change the script's shuffling or fill its cache.
_STAND_INS = {
    "ShuffleDatasetV2": "DummySeedGenerator",
    "ShuffleDatasetV3": "DummySeedGenerator",
    "RandomDatasetV2": "DummySeedGenerator",
    "CacheDatasetV2": "DummyMemoryCache",
}
# By a part of an op's name.
_EFFECTS = {
    "GeneratorDataset": "it reads from a Python generator",
    "PyFunc": "it calls Python",
    "Print": "it prints",
    "DataService": "it reads from a service",
    **dict.fromkeys(["Write", "SnapshotDataset", "SaveDataset"], "it writes files"),
    **dict.fromkeys(
        ["Assign", "ResourceScatter", "CountUpTo", "TableInsert"], "it writes a variable or a table"
    ),
    **dict.fromkeys(
        ["Rng", "StatefulUniform", "StatefulStandard", "StatefulTrunc", "StatefulRandom"],
        "it draws from a generator",
    ),
}


def isolate(graph: Any) -> str:
    """Edits the `GraphDef`. Returns the effect that reading it would have even so, if there is one."""
    nodes = {node.name: node for node in graph.node}
    inner = [node for function in graph.library.function for node in function.node_def]
    ops = {
        node.op for node in (*graph.node, *inner) if not node.op.startswith(("TensorArray", "__inference"))
    }
    if effect := next((effect for word, effect in _EFFECTS.items() if any(word in op for op in ops)), ""):
        return effect
    for node in list(graph.node):
        if node.op.startswith("CacheDataset"):
            file = nodes[node.input[1].partition(":")[0]]
            if file.op != "Const":
                return "it may write a cache"
            # In memory, the cache gives the same elements.
            file.attr["value"].tensor.string_val[:] = [b""]
        if stand_in := _STAND_INS.get(node.op):
            state = nodes[node.input[-1].partition(":")[0]]
            state.op = stand_in
            state.attr.clear()
            del state.input[:]
    return ""
