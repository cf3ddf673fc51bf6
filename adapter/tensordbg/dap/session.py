"""The state of one debug session, which every handler gets."""

import asyncio
import itertools
import socket
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from tensordbg.dap.paths import Paths
from tensordbg.dap.peer import Peer, Refusal
from tensordbg.dap.wire import Json
from tensordbg.jobs.hub import Hub

# Our ids for frames and breakpoints start far above any that debugpy will reach.
_FIRST_ID = 1 << 30


@dataclass(eq=False)
class Session:
    editor: Peer
    debugpy: Peer
    # Puts another connection in the place of that to our own debugpy.
    use: Callable[[Peer], None] = field(init=False)
    # The arguments of `initialize`, and those of `launch` or `attach`.
    client: Json = field(default_factory=dict)
    launch: Json = field(default_factory=dict)
    is_attached: bool = False
    connection: socket.socket | None = None
    paths: Paths = field(default_factory=Paths)
    # By their references, the files that only the script's machine has.
    remote_sources: dict[int, str] = field(default_factory=dict)
    # Of the job that this session has launched.
    hub: Hub | None = None
    has_died: asyncio.Event = field(default_factory=asyncio.Event)
    has_agent: bool = False
    # Whether the script's process is one that gdb could reach.
    is_here: bool = False
    # The ids of the slow work that is under way at a stop.
    tasks: set[str] = field(default_factory=set)
    record: tuple[str, str, list[str], int] | None = None
    # While the script's process is alive.
    process_id: int | None = None
    # Held while breakpoints are half set.
    configuring: asyncio.Lock = field(default_factory=asyncio.Lock)
    moving: asyncio.Lock = field(default_factory=asyncio.Lock)
    # By thread, what the agent has said about its stop.
    stops: dict[int, Json] = field(default_factory=dict)
    # The body of the `stopped` event, for as long as that stop lasts.
    python_stop: Json | None = None
    # Takes the next such event, in place of the editor.
    at_next_stop: Callable[[Json], Coroutine[None, None, None]] | None = None
    # debugpy's ids of the threads that are alive.
    threads: set[int] = field(default_factory=set)
    # By its own id, the one by which the editor knows a breakpoint that was set at a native stop.
    aliases: dict[int, int] = field(default_factory=dict)
    # By our id, a frame's thread and its index among the agent's frames.
    node_frames: dict[int, tuple[int, int]] = field(default_factory=dict)
    new_id: Callable[[], int] = field(default_factory=lambda: itertools.count(_FIRST_ID).__next__)
    # To be sent once the response to the request in hand has been.
    follow_ups: list[tuple[str, Json]] = field(default_factory=list)

    @property
    def shows_progress(self) -> bool:
        return bool(self.client.get("supportsProgressReporting"))

    async def agent(self, method: str, **arguments: Any) -> Any:
        """Calls a method of `agent.service.Service` in the script's process."""
        call = {"expression": "", "tensordbg": {"method": method, **arguments}}
        reply = await self.debugpy.request("evaluate", call)
        if "error" in reply:
            raise Refusal(reply["error"])
        return reply.get("value")

    async def ask_unless_ended(self, command: str, arguments: Json) -> Json:
        """For a request that may end the script before debugpy can answer."""
        try:
            return await self.debugpy.request(command, arguments)
        except Refusal:
            if self.debugpy.closed.is_set():
                return {}
            raise

    def say(self, text: str) -> None:
        """In the Debug Console, and as a notification, in which `[a](b)` would become a link."""
        plain = text.replace("](", "] (")
        self.editor.event("output", {"category": "important", "output": f"tensordbg: {plain}\n"})

    def announce_stop(self, body: Json) -> None:
        self.python_stop = body
        self.editor.event("stopped", body)

    def leave_stops(self) -> None:
        self.python_stop = None
        self.stops.clear()
        self.node_frames.clear()

    def is_at_node(self, thread: int) -> bool:
        return bool(self.stops.get(thread, {}).get("isNode"))

    def locate(self, frame_id: int) -> Json:
        """The agent's arguments for one of our frames, or one of debugpy's."""
        if frame_id < _FIRST_ID:
            return {"frame": frame_id}
        if frame_id not in self.node_frames:
            raise Refusal("That frame is from an earlier stop.")
        thread, index = self.node_frames[frame_id]
        return {"thread": thread, "index": index}


Handler = Callable[[Session, Json], Awaitable[Json]]
