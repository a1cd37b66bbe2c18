"""AG-UI's own types, a third party's checker, and what AG-UI's JavaScript client ends up with."""

import json
import shutil
import subprocess
from pathlib import Path

import ag_ui.core
import ag_ui_validate
import pydantic

from tests.support.outside import missing
from tether_actors.formats.ag_ui import Encoder

_EVENT = pydantic.TypeAdapter(ag_ui.core.Event)
_CLIENT = Path(__file__).with_name("ag_ui_client")


def held_by_client(*visits):
    """The messages that the real client holds after each visit, which starts from a new client.

    A visit is a list of frames, and of texts that the user types between runs.
    """
    return [played["messages"] for played in _play(visits)]


def resumed_by_client(frames):
    """The `resume` that the real client posts when its user approves all that these frames ask."""
    ids = {"threadId": frames[0]["threadId"], "runId": "next"}
    (played,) = _play([[*frames, {"type": "RUN_STARTED", **ids}, {"type": "RUN_FINISHED", **ids}]])
    return played["request"]["resume"]


def _play(visits):
    if not (shutil.which("node") and (_CLIENT / "node_modules").is_dir()):
        missing("AG-UI's client is not installed: run `npm install --prefix tests/support/ag_ui_client`")
    given = json.dumps([list(_actions(visit)) for visit in visits])
    done = subprocess.run(
        ["node", _CLIENT / "visit.mjs"], input=given, capture_output=True, encoding="utf-8", timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def _actions(visit):
    run = []
    for item in visit:
        if isinstance(item, str):
            yield {"typed": item}
            continue
        run.append(item)
        if item["type"] in ("RUN_FINISHED", "RUN_ERROR"):
            yield {"response": Encoder.sse(run)}
            run = []
    assert not run, "the last run has not ended"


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
