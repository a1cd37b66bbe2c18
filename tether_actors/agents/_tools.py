"""Functions as tools: what a model is told of them, and how its arguments are checked."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

import attrs
import pydantic

import tether_actors as ta

P = ParamSpec("P")
R = TypeVar("R")

# What all four providers take.
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_ANY_OBJECT = pydantic.TypeAdapter(dict[str, Any])


@attrs.frozen
class Call:
    """A tool's parameter of this type gets the call that is being run. The model does not see it."""

    session: ta.Session
    scope: ta.Tool

    @property
    def key(self) -> str:
        """Names this call and no other. Give it to a service as an idempotency key."""
        return self.scope.key

    @property
    def host(self) -> ta.Host:
        return self.session.host

    async def park(self, *, approval: bool = False, expires: float | None = None) -> None:
        """Leave the tool, and let the call wait for `host.answer`, or with `approval` for `host.approve`."""
        await self.scope.park(approval=approval, expires=expires)


class FunctionTool(Generic[P, R]):
    """A function that a model may call, with its arguments as keywords. Calling the tool calls the function.

    A `resumable` one is run again after a crash. `approval` is a bool, or a function of the arguments that
    gives one, and a request for it `expires` after so many seconds. A run may take `timeout` seconds.
    Without a `schema`, Pydantic makes one from the signature and checks the arguments against it.
    """

    def __init__(
        self,
        name: str,
        schema: Mapping[str, Any] | None,
        function: Callable[P, R],
        *,
        description: str | None = None,
        resumable: bool = False,
        approval: bool | Callable[..., object] = False,
        expires: float | None = None,
        timeout: float | None = None,
    ) -> None:
        if not _NAME.fullmatch(name):
            raise ta.ArgumentError(
                f"a tool's name is a letter, then up to 63 of a-z, A-Z, 0-9, _ and -; got {name!r:.80}"
            )
        if not all(seconds is None or seconds > 0 for seconds in (expires, timeout)):
            raise ta.ArgumentError("expires and timeout must be more than 0 seconds, or None")
        if expires is not None and not approval:
            raise ta.ArgumentError("expires goes with approval; use timeout to limit a run")
        self.name = name
        self.function = function
        self.description = description
        self.resumable = resumable
        self.approval = approval
        self.expires = expires
        self.timeout = timeout
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        self.call_parameters = [each.name for each in parameters if each.annotation is Call]
        if schema is None:
            self._checker = _checker_for(name, [each for each in parameters if each.annotation is not Call])
            self.schema = self._checker.json_schema()
        else:
            self._checker, self.schema = _ANY_OBJECT, dict(schema)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @property
    def definition(self) -> dict[str, Any]:
        """What a model is told: the name, the parameters' schema, and any description."""
        described = {"description": self.description} if self.description else {}
        return {"name": self.name, **described, "parameters": self.schema}

    def parse(self, arguments: str) -> dict[str, Any]:
        """A model's arguments as keywords for the function. Raises `ValueError` if they will not do."""
        try:
            keywords = self._checker.validate_json(arguments.strip() or "{}")
        except pydantic.ValidationError as error:
            problems = [
                f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors()
            ]
            raise ValueError(f"{self.name} was not run. {'; '.join(problems)}") from None
        return keywords


def _checker_for(name: str, parameters: list[inspect.Parameter]) -> pydantic.TypeAdapter[dict[str, Any]]:
    """Pydantic checks a call by making it, so it is given a function that only hands its keywords back."""

    def keywords(**given: Any) -> dict[str, Any]:
        return given

    for each in parameters:
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise ta.ArgumentError(f"a model cannot give {name}'s parameter {each.name} by name")
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    vars(keywords)["__signature__"] = signature
    keywords.__annotations__ = {
        each.name: each.annotation for each in parameters if each.annotation is not each.empty
    }
    return pydantic.TypeAdapter(keywords)  # type: ignore[arg-type]


class _Options(TypedDict, total=False):
    resumable: bool
    approval: bool | Callable[..., object]
    expires: float | None
    timeout: float | None


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a `FunctionTool` of an async or a plain function, with its name, docstring and signature."""

    def decorate(function: Callable[P, R]) -> FunctionTool[P, R]:
        description = inspect.getdoc(function)
        return FunctionTool(function.__name__, None, function, description=description, **options)

    return decorate if function is None else decorate(function)
