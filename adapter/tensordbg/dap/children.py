"""Has the editor open a session for each child process that joins the job."""

import asyncio
import contextlib
import threading

from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Session
from tensordbg.dap.wire import Json
from tensordbg.jobs import channel
from tensordbg.jobs.channel import Address

# Each takes an adapter's process.
MOST_SESSIONS = 64
_INHERITED = {"justMyCode", "rules", "showReturnValue", "variablePresentation", "steppingResumesAllThreads"}
_INHERITED |= {"check", "noCheck", "ignore", "workspaceFolder", "gdb", "sourceFileMap", "nativeCrashes"}


async def follow(session: Session, address: Address, token: str) -> None:
    watcher, _ = await asyncio.to_thread(channel.call, address, token, role="watcher")
    loop, said = asyncio.get_running_loop(), set[str]()

    async def open_session(child: Json) -> None:
        inherited = _INHERITED | ({"pathMappings"} if session.is_attached else set())
        configuration = {key: value for key, value in session.launch.items() if key in inherited} | {
            "name": child["name"],
            "connect": {"host": address[0], "port": address[1]},
            "token": token,
            "process": child["number"],
        }
        try:
            if child["older"] >= MOST_SESSIONS:
                raise Refusal(f"At most {MOST_SESSIONS} children have a session at a time.")
            await _ask_editor(session, configuration)
        except Refusal as refusal:
            if str(refusal) not in said:
                said.add(str(refusal))
                session.say(
                    f"The process {child['name']} runs without the debugger, and so may others. {refusal}"
                )
            watcher.send(release=child["number"])

    def read() -> None:
        with contextlib.suppress(RuntimeError, OSError):
            while child := watcher.receive():
                asyncio.run_coroutine_threadsafe(open_session(child), loop)

    threading.Thread(target=read, daemon=True).start()


async def _ask_editor(session: Session, configuration: Json) -> None:
    if session.launch.get("__opensChildren"):
        # Unlike the protocol, our extension can have Stop and Restart in a child act on the whole job.
        session.editor.event("tensordbgChild", configuration | {"type": "tensordbg", "request": "attach"})
    elif session.client.get("supportsStartDebuggingRequest"):
        await session.editor.request("startDebugging", {"request": "attach", "configuration": configuration})
    else:
        raise Refusal("This editor cannot open a session for it.")
