"""What the adapter may ask for the editor's panels. As in `service.py`, each public method is one call."""

from tensordbg.agent.host import DebugpyHost
from tensordbg.agent.pydevd_link import Json, Pydevd
from tensordbg.agent.service import Service
from tensordbg.engine.triggers import describe_error
from tensordbg.views import health


class PanelService:
    def __init__(self, host: DebugpyHost, pydevd: Pydevd, service: Service) -> None:
        self._pydevd = pydevd
        self._service = service
        self._session = host.console.session
        self._panels = host.console.panels
        self._shows_health = False

    # On pydevd's reader thread, whether or not the script is stopped.

    def close_panel(self, panel: int) -> None:
        self._panels.close(panel)

    def health(self, parameter: str | None) -> Json:
        self._shows_health = True
        self._session.health.set_reader("panel", True)
        return health.read(self._session.health, parameter, self._session.player is not None)

    def close_health(self) -> None:
        self._shows_health = False
        self._session.health.set_reader("panel", False)

    def unpin(self, name: str) -> None:
        self._session.health.pins.remove(name)

    def finish(self) -> None:
        if self._shows_health:
            self._pydevd.send_event("finalHealth", self.health(None))

    # On the stopped thread.

    def show_tensor(
        self, panel: int, subject: Json, settings: Json, thread: int = 0, index: int = 0, frame: int = 0
    ) -> Json:
        context, reference = self._service.context_at(subject, index, frame), subject.get("reference")

        def find() -> object:
            return self._pydevd.value(reference) if reference else context.evaluate(subject["expression"])

        return self._panels.show(
            panel, context.values, str(reference or subject["expression"]), find, settings
        )

    def tensor_view(self, panel: int, action: str, arguments: Json, **where: int) -> Json:
        return self._panels.tensor(panel, action, arguments)

    def graph_view(self, action: str, hidden: list[str], arguments: Json, **where: int) -> Json:
        return self._panels.graph(action, hidden, arguments)

    def pin(self, expression: str, thread: int = 0, index: int = 0, frame: int = 0) -> Json:
        try:
            return {"name": self._session.pin(expression, self._service.context_at({}, index, frame))}
        except Exception as error:
            return {"problem": f"Cannot pin {expression}: {describe_error(error)}"}
