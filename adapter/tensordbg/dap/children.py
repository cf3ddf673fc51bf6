"""Has the editor open a session for each child process that joins the job."""

import asyncio
import contextlib
import threading

from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Session
from tensordbg.dap.wire import Json
from tensordbg.jobs import channel
from tensordbg.jobs.channel import Address

_INHERITED = {"justMyCode", "rules", "showReturnValue", "variablePresentation", "steppingResumesAllThreads"}
_INHERITED |= {"check", "noCheck", "ignore", "workspaceFolder", "gdb", "sourceFileMap", "nativeCrashes"}


async def follow(session: Session, address: Address, token: str) -> None:
    watcher, _ = await asyncio.to_thread(channel.call, address, token, role="watcher")
    loop = asyncio.get_running_loop()

    async def open_session(child: Json) -> None:
        inherited = _INHERITED | ({"pathMappings"} if session.is_attached else set())
        configuration = {key: value for key, value in session.launch.items() if key in inherited} | {
            "name": child["name"],
            "type": session.launch.get("type", "tensordbg"),
            "request": "attach",
            "connect": {"host": address[0], "port": address[1]},
            "token": token,
            "process": child["number"],
        }
        try:
            await _ask_editor(session, configuration)
        except Refusal as refusal:
            session.say(f"The process {child['name']} runs without the debugger. {refusal}")
            watcher.send(release=child["number"])

    def read() -> None:
        with contextlib.suppress(RuntimeError, OSError):
            while child := watcher.receive():
                asyncio.run_coroutine_threadsafe(open_session(child), loop)

    threading.Thread(target=read, daemon=True).start()


async def _ask_editor(session: Session, configuration: Json) -> None:
    if session.launch.get("__opensChildren"):
        # Unlike the protocol, our extension can have Stop and Restart in a child act on the whole job.
        session.editor.event("tensordbgChild", configuration)
    elif session.client.get("supportsStartDebuggingRequest"):
        await session.editor.request("startDebugging", {"request": "attach", "configuration": configuration})
    else:
        raise Refusal("This editor cannot open a session for it.")
