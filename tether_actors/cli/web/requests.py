"""The request that a model was sent, as its provider takes it."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any

import tether_actors as ta
from tether_actors.cli.view.spans import Json
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses
from tether_actors.formats._providers.reading import field

_RENDERERS: dict[str, Callable[[ta.Snapshot], Any]] = {
    "openai-chat": openai_chat.render,
    "openai-responses": openai_responses.render,
    "anthropic": anthropic.render,
    "gemini": gemini.render,
}
_PROVIDERS_OF_MODELS = {"claude": "anthropic", "gemini": "gemini", "codex": "openai-responses"}
_AGENTS_OWN = "agent", "api", "instructions", "tools"
_BASE64 = re.compile(r"[A-Za-z0-9+/]{100,}=*")


def _settings_of(snapshot: ta.Snapshot) -> Json:
    header = snapshot.latest(ta.events.REQUEST_HEADER)
    logged = {} if header is None else header.data
    tools = {"tools": logged["tools"]} if "tools" in logged else {}
    settings = {**logged.get("config", {}), **tools}
    if "dsh" in logged:  # It is an agent too, whose early formats keep the instructions here.
        settings.pop("provider", None)
        settings |= {"agent": "dsh", "instructions": field(logged, "dsh", "header", "system")}
    return settings


def _as_an_agent_sends(settings: Json, rendered: Json, provider: str) -> Json:
    """An agent logs its instructions and tools in one form, and gives each API another."""
    instructions = settings.get("instructions")
    functions = [tool.get("function", tool) for tool in settings.get("tools", ())]
    options = {name: value for name, value in settings.items() if name not in _AGENTS_OWN}
    request = options | rendered
    tools: list[Json]
    if provider == "openai-chat":
        tools = [{"type": "function", "function": each} for each in functions]
        if instructions:
            request["messages"] = [{"role": "system", "content": instructions}, *request["messages"]]
    elif provider == "openai-responses":
        tools = [{"type": "function", **each, "strict": False} for each in functions]
        if instructions:
            request["instructions"] = instructions
    elif provider == "anthropic":
        tools = [_schema_as("input_schema", each) for each in functions]
        if instructions:
            logged = request.get("system", [])
            blocks = [{"type": "text", "text": logged}] if isinstance(logged, str) else logged
            request["system"] = [{"type": "text", "text": instructions}, *blocks]
    else:
        model = options.pop("model", None)
        config = options | rendered["config"]
        if functions:
            declared = [_schema_as("parameters_json_schema", each) for each in functions]
            config["tools"] = [{"function_declarations": declared}]
        if instructions:
            logged = config.get("system_instruction", {}).get("parts", [])
            config["system_instruction"] = {"parts": [{"text": instructions}, *logged]}
        return {"model": model, "contents": rendered["contents"], "config": config}
    return request | {"tools": tools} if tools else request


def _schema_as(name: str, function: Json) -> Json:
    return {name if key == "parameters" else key: value for key, value in function.items()}


def provider_of(snapshot: ta.Snapshot) -> str:
    """The one that was logged, or whose fields the messages keep, or that the model's name suggests."""
    api = str(_settings_of(snapshot).get("api")).replace("_", "-")
    if api in _RENDERERS:
        return api
    for message in reversed(snapshot.messages()):
        if field(message.extra, "dsh", "source", "replayState", "response", "kind") == "deepseek-messages":
            return "anthropic"
        kept = {name for part in (message, *message.content) for name in part.extra}
        for provider in _RENDERERS:
            if provider.replace("-", "_") in kept:
                return provider
    reply = snapshot.latest(ta.events.ASSISTANT_MESSAGE)
    model = (reply and reply.read(ta.events.ASSISTANT_MESSAGE).model) or ""
    return next((name for word, name in _PROVIDERS_OF_MODELS.items() if word in model), "openai-chat")


def request_text(history: ta.Snapshot, answered: ta.Snapshot, provider: str) -> str:
    """The settings are taken from the log as it was once `answered`, since some programs log them late."""
    render = _RENDERERS.get(provider)
    if render is None:
        raise ta.ArgumentError(f"the provider must be one of {', '.join(_RENDERERS)}")
    settings, rendered = _settings_of(answered), render(history)
    request = _as_an_agent_sends(settings, rendered, provider) if "agent" in settings else settings | rendered
    # Not with orjson, which refuses the integers over 64 bits that a call's arguments may hold.
    text = json.dumps(
        request, default=lambda data: base64.b64encode(data).decode(), ensure_ascii=False, indent=2
    )
    blocks = [block for message in history.messages() for block in message.content]
    blocks += [inner for block in blocks if isinstance(block, ta.ToolResult) for inner in block.content]
    media = {block.data for block in blocks if isinstance(block, ta.Media)}

    def shortened(found: re.Match[str]) -> str:
        return f"⟦{len(found[0]):,} characters of base64⟧" if found[0] in media else found[0]

    return _BASE64.sub(shortened, text)
