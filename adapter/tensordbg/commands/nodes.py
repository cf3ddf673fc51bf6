"""`ni`, `li` and `lo`."""

from collections.abc import Callable, Iterator

from tensordbg.commands.graph import Link
from tensordbg.commands.output import Line, line
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import Flags, command, count, option, switch
from tensordbg.engine.sources import own_line
from tensordbg.engine.texts import line_of
from tensordbg.graph.node import Node
from tensordbg.graph.site import Place
from tensordbg.tensors.text import counted, summary

_NODE = option("name", "NODE", "a node's name, or one of its tensors'")
_TREE = (
    _NODE,
    switch("-r --recursive", "theirs too, as a tree"),
    option("-d --depth", "N", "how deep the tree goes; by default graph_recursion_depth", count),
    switch("-c --control", "control edges too"),
    switch("-t --op_type", "show each node's op"),
)


@command(
    "ni node_info",
    _NODE,
    switch("-a --attributes", "its attributes"),
    switch("-d --dumps", "the values that were kept"),
    switch("-t --traceback", "the stack that created it"),
)
def node_info(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Describe a node."""
    graph = prompt.graph
    node = graph.node(flags.name)
    origin, executions = node.origin, graph.executions.get(node, [])
    specs = [tensor.spec for tensor in executions[-1].outputs] if executions else node.outputs
    yield [("Node ", "heading"), (graph.labels[node], "name")]
    facts = {
        "op": node.op,
        "outputs": ", ".join(map(str, specs)),
        "pass": origin.pass_,
        "forward node": origin.forward and origin.forward.key[1],
        "site": node.site and _where(node.site),
    }
    yield from (line(f"  {name}: {fact}") for name, fact in facts.items() if fact)
    for noun, links in [("input", graph.inputs(node)), ("recipient", graph.recipients(node))]:
        for is_control in (False, True):
            found = [link for link in links if link.is_control == is_control]
            if found or not is_control:
                yield line(counted(len(found), f"control {noun}" if is_control else noun), "heading")
                yield from ([("  ", ""), *_named(link, True)] for link in found)
    if flags.attributes:
        yield line(counted(len(attributes := node.attributes()), "attribute"), "heading")
        yield from (line(f"  {name}: {value}") for name, value in attributes.items())
    if flags.dumps:
        kept = [(execution, tensor) for execution, tensor in graph.tensors if execution.node is node]
        yield line(counted(len(kept), "value"), "heading")
        for execution, tensor in kept:
            which = f" -n {executions.index(execution)}" if len(executions) > 1 else ""
            yield [
                (f"  {graph.tensor_name(execution, tensor)}{which}", "name"),
                (f"  {summary(prompt.session.values.view(tensor))}", ""),
            ]
    if flags.traceback:
        yield line("Created by, innermost last", "heading")
        for place in reversed(graph.stacks[node]):
            yield line(f"  {_where(place)} in {place.function}", "" if place.is_shown else "dim")
            yield line(f"    {line_of(place.span.file, own_line(place.span)).strip()}", "dim")


@command("li list_inputs", *_TREE)
def list_inputs(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """List a node's inputs."""
    return _tree(prompt, flags, "Inputs", prompt.graph.inputs)


@command("lo list_outputs", *_TREE)
def list_outputs(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """List the nodes that receive a node's outputs."""
    return _tree(prompt, flags, "Recipients", prompt.graph.recipients)


def _tree(prompt: Prompt, flags: Flags, title: str, links_of: Callable[[Node], list[Link]]) -> Iterator[Line]:
    root = prompt.graph.node(flags.name)
    deepest = flags.depth or (prompt.settings["graph_recursion_depth"] if flags.recursive else 1)

    def children(node: Node | None, depth: int) -> list[tuple[Link, int]]:
        return [
            (link, depth) for link in (links_of(node) if node else ()) if flags.control or not link.is_control
        ]

    yield [(f"{title} of ", "heading"), (prompt.graph.labels[root], "name")]
    # A node is opened again only if that shows more of it.
    waiting, opened = children(root, 1)[::-1], dict[Node | None, int]({root: 0})
    while waiting:
        link, depth = waiting.pop()
        below, remark = children(link.node, depth + 1), ""
        if below and opened.get(link.node, depth + 1) <= depth:
            remark = " (see above)" if deepest > 1 else ""
        elif below and depth >= deepest:
            remark = " …" if deepest > 1 else ""
        else:
            opened[link.node] = depth
            waiting += below[::-1]
        control = " (control)" if link.is_control else ""
        yield [("| " * (depth - 1) + "|- ", "dim"), *_named(link, flags.op_type), (control + remark, "dim")]


def _named(link: Link, shows_op: bool) -> Line:
    return [
        (f"[{link.node.op}] " if link.node and shows_op else "", ""),
        (link.text, "name" if link.node else ""),
    ]


def _where(place: Place) -> str:
    return f"{place.span.file}:{own_line(place.span)}"
