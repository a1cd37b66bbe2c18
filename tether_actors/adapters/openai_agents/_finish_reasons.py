"""Learning how a reply ended. The SDK passes on a Chat Completions reply as complete, whatever its end."""

import copy
import re
from collections.abc import AsyncIterator
from typing import Any

from agents import Model, ModelBehaviorError, ModelProvider, OpenAIChatCompletionsModel

from tether_actors.adapters._durable.run import Run
from tether_actors.formats.openai_chat import _STOPS

# The SDK has one class for these and for a model's own mistakes.
_BROKEN_STREAM = re.compile(
    "Model did not produce a final response|Responses stream .*(server_error|rate_limit_exceeded)"
)


def is_broken_stream(error: ModelBehaviorError) -> bool:
    return _BROKEN_STREAM.match(error.message) is not None


def watched(model: Any, run: Run[Any]) -> Any:
    """A copy of a Chat Completions model that tells the run. Any other model, or a name, is left as it is."""
    if not isinstance(model, OpenAIChatCompletionsModel):
        return model

    async def fetch(*args: Any, **kwargs: Any) -> Any:
        fetched = await model._fetch_response(*args, **kwargs)  # noqa: SLF001
        if isinstance(fetched, tuple):
            response, stream = fetched
            return response, _WatchedStream(stream, run)
        run.note_stop(_STOPS.get(_reason_in(fetched) or ""))
        return fetched

    stand_in: Any = copy.copy(model)
    stand_in._fetch_response = fetch  # noqa: SLF001
    return stand_in


class WatchedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider, run: Run[Any]) -> None:
        self._provider = provider
        self._run = run

    def get_model(self, model_name: str | None) -> Model:
        model: Model = watched(self._provider.get_model(model_name), self._run)
        return model


class _WatchedStream:
    def __init__(self, stream: Any, run: Run[Any]) -> None:
        self._stream = stream
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        reason = None
        async for chunk in self._stream:
            reason = _reason_in(chunk) or reason
            yield chunk
        self._run.note_stop(_STOPS.get(reason) if reason else "failed")


def _reason_in(completion: Any) -> str | None:
    return next((choice.finish_reason for choice in completion.choices or () if not choice.index), None)
