"""Deriving an asyncio class from a trio one, so that what the trio class gains is there at once."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Generic, TypeVar

from tether_actors.aio._bridge import Bridge
from tether_actors.log.values.json_values import MAX_DEPTH, FrozenDict

InnerT = TypeVar("InnerT")

_PROTOCOL_METHODS = ("__aenter__", "__aexit__", "__aiter__", "__anext__")
_FOR_ANY_THREAD = ("statistics",)


class Face(Generic[InnerT]):
    """`class X(Face[ta.X], of=ta.X)` has every public member of `ta.X`, with its signature and docstring.

    Async methods run on trio, with copies of their arguments, and the trio objects that come back get their
    own faces. A subclass spells out only the members for which that is not enough.
    """

    _bridge: Bridge
    _inner: InnerT

    def __init_subclass__(cls, of: type) -> None:
        cls.__doc__ = of.__doc__
        for name in {*dir(of), *inspect.get_annotations(of)}:
            if name.startswith("_") and name not in _PROTOCOL_METHODS:
                continue
            original = getattr(of, name, None)
            if name not in vars(cls):
                setattr(cls, name, _derived(name, original))
            elif inspect.isfunction(original):
                vars(cls)[name].__doc__ = original.__doc__
                vars(cls)[name].__wrapped__ = original
        _for_asyncio.register(of, lambda inner, bridge: cls(bridge, inner))

    def __init__(self, bridge: Bridge, inner: InnerT) -> None:
        vars(self).update(_bridge=bridge, _inner=inner)

    def __getattr__(self, name: str) -> Any:
        """For attributes that the trio object has and its class does not declare."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in getattr(self._inner, "__dict__", ()):
            setattr(self._inner, name, value)
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return repr(self._inner)

    def _outward(self, value: object) -> Any:
        return self if value is self._inner else _for_asyncio(value, self._bridge)


def _derived(name: str, original: object) -> object:
    async def awaited(self: Face[Any], /, *args: object, **kwargs: object) -> Any:
        # Trio starts the call a moment later, and other tasks may change the arguments meanwhile.
        args = tuple(map(_argument, args))
        kwargs = {keyword: _argument(value) for keyword, value in kwargs.items()}
        return self._outward(await self._bridge.call(getattr(self._inner, name), *args, **kwargs))

    def plain(self: Face[Any], /, *args: object, **kwargs: object) -> Any:
        if name not in _FOR_ANY_THREAD:
            self._bridge.check_loop()
        return self._outward(getattr(self._inner, name)(*args, **kwargs))

    def attribute(self: Face[Any]) -> Any:
        return self._outward(getattr(self._inner, name))

    if not inspect.isfunction(original):
        return property(attribute, doc=original.__doc__ if isinstance(original, property) else None)
    method: Callable[..., Any] = awaited if inspect.iscoroutinefunction(original) else plain
    return functools.wraps(original)(method)


@functools.singledispatch
def _for_asyncio(value: object, bridge: Bridge) -> Any:
    """What a trio member gave, as asyncio code can use it. Each face registers itself here."""
    return _entered(value, bridge) if isinstance(value, AbstractAsyncContextManager) else value


@asynccontextmanager
async def _entered(manager: AbstractAsyncContextManager[object], bridge: Bridge) -> AsyncIterator[object]:
    async with bridge.enter(manager) as value:
        yield _for_asyncio(value, bridge)


def _argument(value: object) -> object:
    return list(value) if isinstance(value, Iterator) else _copy(value, {}, 0)


def _copy(value: object, seen: dict[int, tuple[object, object]], depth: int) -> object:
    """Copies lists and mappings only. Cycles and excessive depth stay, for the trio side to refuse."""
    if not isinstance(value, list | Mapping) or isinstance(value, FrozenDict) or depth > MAX_DEPTH:
        return value
    if id(value) not in seen:
        copy: Any = [] if isinstance(value, list) else {}
        seen[id(value)] = value, copy
        if isinstance(value, list):
            copy.extend(_copy(item, seen, depth + 1) for item in value)
        else:
            copy.update((key, _copy(member, seen, depth + 1)) for key, member in value.items())
    return seen[id(value)][1]
