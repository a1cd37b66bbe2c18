"""Learning how a reply ended. By itself, the framework acts on whatever part of it has come."""

import dataclasses
from typing import Any

from pydantic_ai import ModelResponse, RunContext, exceptions
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from tether_actors.adapters.pydantic_ai._hooks import PydanticRun
from tether_actors.formats._providers.reading import Stop

_STOPS: dict[str | None, Stop] = {"length": "length", "content_filter": "refused", "error": "failed"}
# These call a stream complete though its server gave no reason, and report this one in its place.
# They are known by name, since each needs a client that may not be installed.
_REASON_IF_CUT = {
    "OpenAIChatModel": "stop",
    "BedrockConverseModel": None,
    "GroqModel": None,
    "HuggingFaceModel": None,
    "XaiModel": None,
}


def is_broken_stream(error: BaseException) -> bool:
    if isinstance(error, exceptions.FallbackExceptionGroup):
        return any(map(is_broken_stream, error.exceptions))
    return isinstance(error, exceptions.ModelEmptyResponseError | exceptions.ModelConnectionError)


@dataclasses.dataclass
class FinishReasons(AbstractCapability[Any]):
    """It comes after the agent's own capabilities, so it sees a reply before they do."""

    run: PydanticRun

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        stop = _STOPS.get(response.finish_reason)
        if stop == "failed" and not response.parts:
            stop = None  # The framework asks again, or falls back on another model.
        if stop is None and request_context.streaming and _is_cut(response, request_context.model):
            stop = "failed"
        self.run.note_stop(stop)
        return response


def _is_cut(response: ModelResponse, model: Model) -> bool:
    if "finish_reason" in (response.provider_details or {}):
        return False
    return response.state == "incomplete" or any(_hides_a_cut(each, response) for each in models_in(model))


def models_in(model: Any) -> list[Any]:
    """Those that may answer for it, behind any wrappers and fallbacks."""
    if isinstance(model, WrapperModel):
        return models_in(model.wrapped)
    if isinstance(model, FallbackModel):
        return [found for each in model.models for found in models_in(each)]
    return [model]


def _hides_a_cut(model: Model, response: ModelResponse) -> bool:
    # Snowflake's server never gives a reason.
    if model.system != response.provider_name or model.system == "snowflake":
        return False
    return any(
        (kind.__name__, response.finish_reason) in _REASON_IF_CUT.items() for kind in type(model).mro()
    )
