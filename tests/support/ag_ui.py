"""AG-UI's own types, a third party's checker, and what a front end would draw."""

import ag_ui.core
import ag_ui_validate
import pydantic

_EVENT = pydantic.TypeAdapter(ag_ui.core.Event)


def drawn(frames):
    """Checks the frames, and gives each message's role and text."""
    validator, messages = ag_ui_validate.create_validator(), {}
    faults = [fault for frame in frames for fault in validator.feed(frame)] + list(validator.finalize())
    errors = [f"{fault.rule}: {fault.message}" for fault in faults if fault.severity == "error"]
    assert not errors, errors
    for frame in frames:
        assert _EVENT.validate_python(frame).model_extra in (None, {})
        match frame["type"]:
            case "MESSAGES_SNAPSHOT":
                messages = {each["id"]: [each["role"], each["content"]] for each in frame["messages"]}
            case "TEXT_MESSAGE_START" | "TOOL_CALL_RESULT":
                messages[frame["messageId"]] = [frame["role"], frame.get("content", "")]
            case "TEXT_MESSAGE_CONTENT":
                messages[frame["messageId"]][1] += frame["delta"]
    return [(role, text) for role, text in messages.values() if text and role != "reasoning"]
