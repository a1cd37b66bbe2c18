"""Lines as Claude Code and Codex write them."""

import json


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


def claude_line(uuid, parent, role, content, *, reply=None, output=1):
    """It was written `uuid` seconds into the year."""
    message = {"role": role, "content": content}
    if role == "assistant":
        usage = {"input_tokens": 3, "output_tokens": output}
        message |= {"id": reply or f"m{uuid}", "model": "scripted", "usage": usage}
    time = f"2026-01-01T00:{int(uuid) // 60 % 60:02}:{int(uuid) % 60:02}Z"
    return {
        "type": role,
        "uuid": uuid,
        "parentUuid": parent,
        "timestamp": time,
        "cwd": "/p",
        "message": message,
    }


def codex_line(type, **payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": type, "payload": payload}


def codex_start(id, **more):
    return codex_line("session_meta", id=id, timestamp="2026-01-01T00:00:00Z", cwd="/p", **more)


def codex_event(kind, **fields):
    return {**codex_line("event_msg"), "payload": {"type": kind, **fields}}


def codex_said(role, text):
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return {**codex_line("response_item"), "payload": {"type": "message", "role": role, "content": [part]}}
