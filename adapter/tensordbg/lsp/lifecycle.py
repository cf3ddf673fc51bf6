"""Where pygls departs from the protocol: it leaves some requests unanswered, and answers others too early."""

from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.protocol import LanguageServerProtocol

_CODES = types.ErrorCodes


class Protocol(LanguageServerProtocol):
    @property
    def is_shut_down(self) -> bool:
        return self._shutdown

    def structure_message(self, data: dict[str, Any]) -> Any:
        try:
            return super().structure_message(data)  # type: ignore[no-untyped-call, unused-ignore]
        except JsonRpcException:
            if "id" not in data or "method" not in data:
                raise
            self._refuse(
                data["id"], _CODES.InvalidParams, f"These are not the parameters of {data['method']}."
            )
            return None

    def handle_message(self, message: Any) -> None:
        if message is None:
            return
        refusal = self._refusal(getattr(message, "method", None))
        if refusal is None:
            super().handle_message(message)
        elif hasattr(message, "id"):
            self._refuse(message.id, *refusal)

    def _refusal(self, method: str | None) -> tuple[int, str] | None:
        has_begun = self._workspace is not None
        if method in (None, types.EXIT):
            return None
        if self.is_shut_down:
            return _CODES.InvalidRequest, "The server has been shut down."
        if method == types.INITIALIZE:
            return (_CODES.InvalidRequest, "The server is initialized already.") if has_begun else None
        return None if has_begun else (_CODES.ServerNotInitialized, "Send initialize first.")

    def _refuse(self, request: int | str, code: int, text: str) -> None:
        self._send_response(request, error=types.ResponseError(code, text))
