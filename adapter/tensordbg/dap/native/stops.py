"""The requests that the adapter answers by itself at a native stop, where debugpy is frozen."""

import functools
from collections.abc import Awaitable, Callable

from tensordbg.dap.motion import MOTIONS
from tensordbg.dap.native.link import Link
from tensordbg.dap.native.shown import Parent
from tensordbg.dap.peer import Refusal
from tensordbg.dap.views import tensor_action
from tensordbg.dap.wire import Json
from tensordbg.native.stack import Frame, FrozenFrame, NativeFrame
from tensordbg.native.stop import Stop
from tensordbg.native.values import ARRAYS, Variable
from tensordbg.tensors.text import copied_text

NO_PYTHON = "No Python can run at a native stop. Step Out to return to it."


async def stack_trace(link: Link, stop: Stop, arguments: Json) -> Json:
    frames = await stop.frames(link.shown.thread(stop, arguments["threadId"]))
    start, levels = arguments.get("startFrame") or 0, arguments.get("levels") or len(frames)
    return {
        "stackFrames": list(map(link.shown.add_frame, frames[start : start + levels])),
        "totalFrames": len(frames),
    }


async def scopes(link: Link, stop: Stop, arguments: Json) -> Json:
    frame = link.shown.frame(arguments["frameId"])
    if isinstance(frame, FrozenFrame):
        groups = [Parent(_texts("Node" if frame.is_node else "Locals", frame.facts or {}), frame)]
    else:
        groups = [Parent(Variable("Locals", "", children=stop.reader(frame).locals), frame)]
    if isinstance(frame, NativeFrame) and frame.thread.place:
        place = dict(zip(("block", "thread"), frame.thread.place, strict=True))

        async def switch(name: str, value: str) -> str:
            await stop.switch(**place | {name: value})
            link.shown.announce(stop)
            return value

        groups.append(Parent(_texts("CUDA", place), frame, switch))
    listed = map(link.shown.add_variable, groups)
    return {
        "scopes": [
            {"name": each["name"], "variablesReference": each["variablesReference"], "expensive": False}
            for each in listed
        ]
    }


async def variables(link: Link, stop: Stop, arguments: Json) -> Json:
    parent = link.shown.parent(arguments["variablesReference"])
    assert parent.variable.children
    return {
        "variables": [
            link.shown.add_variable(Parent(each, parent.frame)) for each in await parent.variable.children()
        ]
    }


async def evaluate(link: Link, stop: Stop, arguments: Json) -> Json:
    frame = (
        link.shown.frame(arguments["frameId"])
        if arguments.get("frameId")
        else (await stop.native_frames(stop.thread))[0]
    )
    variable = await _evaluated(stop, frame, arguments["expression"])
    if arguments.get("context") == "clipboard" and ARRAYS.is_tensor_type(type(variable.tensor)):
        return {"result": copied_text(ARRAYS.view(variable.tensor)), "variablesReference": 0}
    shown = link.shown.add_variable(Parent(variable, frame))
    return {"result": shown["value"]} | {
        key: shown[key] for key in ("type", "variablesReference") if key in shown
    }


async def set_variable(link: Link, stop: Stop, arguments: Json) -> Json:
    parent = link.shown.parent(arguments["variablesReference"])
    if parent.change:
        return {"value": await parent.change(arguments["name"], arguments["value"])}
    assert parent.variable.children
    expression = next(
        (each.expression for each in await parent.variable.children() if each.name == arguments["name"]), ""
    )
    return await _assign(stop, parent.frame, expression, arguments["value"])


async def set_expression(link: Link, stop: Stop, arguments: Json) -> Json:
    return await _assign(
        stop, link.shown.frame(arguments["frameId"]), arguments["expression"], arguments["value"]
    )


async def exception_info(link: Link, stop: Stop, arguments: Json) -> Json:
    advice = "Going on lets the signal end the process."
    return {
        "exceptionId": stop.signal,
        "description": f"{stop.description}. {advice}",
        "breakMode": "unhandled",
    }


async def tensor_view(link: Link, stop: Stop, arguments: Json) -> Json:
    viewers, panel, given = link.shown.viewers, arguments["panel"], arguments.get("arguments") or {}
    if arguments["action"] != "show":
        return viewers.tensor(panel, tensor_action(arguments), given)
    subject = arguments["subject"]
    if reference := subject.get("reference"):
        variable = link.shown.parent(reference).variable
    else:
        variable = await _evaluated(stop, link.shown.frame(arguments["frameId"]), subject["expression"])
    if variable.tensor is None:
        return {
            "problem": f"It is not a tensor. For a pointer, give its sizes too: {variable.name},rows,columns"
        }
    return viewers.show(
        panel, ARRAYS, str(reference or subject["expression"]), lambda: variable.tensor, given
    )


async def move(motion: str, link: Link, stop: Stop, arguments: Json) -> Json:
    assert link.debugger
    if motion in ("back", "reverse"):
        raise Refusal("Going back needs a node stop, and this is a native stop.")
    link.last_motion = motion
    if motion == "continue":
        await link.debugger.go_on()
        return {"allThreadsContinued": True}
    await link.debugger.begin_step(
        motion, link.shown.thread(stop, arguments["threadId"]), not link.is_at_node
    )
    return {}


async def _evaluated(stop: Stop, frame: Frame, expression: str) -> Variable:
    if isinstance(frame, NativeFrame):
        return await stop.reader(frame).evaluate(expression)
    if frame.is_node or expression not in (frame.facts or {}):
        raise Refusal(NO_PYTHON)
    return Variable(expression, (frame.facts or {})[expression])


async def _assign(stop: Stop, frame: Frame, expression: str, value: str) -> Json:
    if not (isinstance(frame, NativeFrame) and expression):
        raise Refusal("At a native stop, only native variables can be changed.")
    return {"value": (await stop.reader(frame).assign(expression, value)).text}


def _texts(name: str, facts: Json) -> Variable:
    async def children() -> list[Variable]:
        return [Variable(*each) for each in facts.items()]

    return Variable(name, "", children=children)


HANDLERS: dict[str, Callable[[Link, Stop, Json], Awaitable[Json]]] = {
    "stackTrace": stack_trace,
    "scopes": scopes,
    "variables": variables,
    "evaluate": evaluate,
    "setVariable": set_variable,
    "setExpression": set_expression,
    "exceptionInfo": exception_info,
    "tensorView": tensor_view,
    **{command: functools.partial(move, motion) for command, motion in MOTIONS.items()},
}
