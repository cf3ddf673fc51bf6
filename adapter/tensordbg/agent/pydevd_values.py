"""How pydevd is made to show our texts and children for a value."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from _pydevd_bundle import pydevd_api, pydevd_extension_utils, pydevd_resolver, pydevd_xml
from _pydevd_bundle.pydevd_extension_api import StrPresentationProvider, TypeResolveProvider
from _pydevd_bundle.pydevd_safe_repr import SafeRepr


class Presenter(Protocol):
    def handles(self, kind: type) -> bool: ...

    def has_rows(self, kind: type) -> bool: ...

    def describe(self, value: object, for_clipboard: bool) -> str: ...

    def rows(self, value: object) -> Sequence[tuple[str, object, str | None]]: ...


def present_with(presenter: Presenter) -> None:
    pydevd_extension_utils.extensions_of_type(StrPresentationProvider).insert(0, _Texts(presenter))
    resolvers = pydevd_extension_utils.extensions_of_type(TypeResolveProvider)
    resolvers.insert(0, _Children(presenter))
    handler, represent = pydevd_xml._TYPE_RESOLVE_HANDLER, SafeRepr._repr
    find_type = handler._get_type

    def find_type_or_leaf(value: object, kind: type, name: str) -> tuple[type, str, object]:
        is_leaf = not presenter.has_rows(kind)
        return (kind, "", None) if is_leaf else find_type(value, kind, name)

    def represent_inside(safe: Any, value: Any, level: int) -> object:
        """Tensors in lists and dicts, and in their subclasses, which have a repr of their own."""
        kind = type(value)
        if presenter.handles(kind):
            return [presenter.describe(value, False)]
        if kind not in (dict, tuple, list) and issubclass(kind, dict | tuple | list):
            items = dict.values(value) if issubclass(kind, dict) else value
            if any(presenter.handles(type(item)) for item, _ in zip(items, range(100), strict=False)):
                fields = getattr(value, "_fields", None)
                plain = (
                    dict(zip(fields, value, strict=True))
                    if fields
                    else dict(value)
                    if issubclass(kind, dict)
                    else list(value)
                )
                return [f"{kind.__name__}(", *represent(safe, plain, level), ")"]
        return represent(safe, value, level)

    handler._get_type, SafeRepr._repr = find_type_or_leaf, represent_inside
    handler._type_to_resolver_cache.clear()
    handler._type_to_str_provider_cache.clear()


def around_listings(
    around: Callable[[], contextlib.AbstractContextManager[None]], before_change: Callable[[], None]
) -> None:
    """Of variables, on the stopped thread."""
    pydevd_api.internal_get_variable_json = _within(around, pydevd_api.internal_get_variable_json)

    def changing() -> contextlib.AbstractContextManager[None]:
        before_change()
        return contextlib.nullcontext()

    for name in ("internal_change_variable_json", "internal_set_expression_json"):
        setattr(pydevd_api, name, _within(changing, getattr(pydevd_api, name)))


def attributes(value: object) -> list[tuple[str, object, str | None]]:
    """What debugpy shows of any object."""
    return pydevd_resolver.defaultResolver.get_contents_debug_adapter_protocol(value)  # type: ignore[no-any-return]


class _Texts:
    def __init__(self, presenter: Presenter) -> None:
        self._presenter = presenter

    def can_provide(self, kind: type, name: str) -> bool:
        return self._presenter.handles(kind)

    def get_str_in_context(self, value: object, context: str = "") -> str:
        return self._presenter.describe(value, context == "clipboard")

    get_str = get_str_in_context


class _Children:
    def __init__(self, presenter: Presenter) -> None:
        self._presenter = presenter

    def can_provide(self, kind: type, name: str) -> bool:
        return self._presenter.handles(kind)

    def get_contents_debug_adapter_protocol(self, value: object, fmt: object = None) -> list[Any]:
        def spelling(expression: str | None) -> object:
            is_whole = expression and expression[0] not in "[."
            return (lambda parent: expression) if is_whole else expression or None

        return [(name, child, spelling(text)) for name, child, text in self._presenter.rows(value)]


def _within(context: Callable[[], Any], work: Callable[..., None]) -> Callable[..., None]:
    def work_within(*args: Any) -> None:
        with context():
            work(*args)

    return work_within
