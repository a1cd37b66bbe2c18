"""A scripted stand-in for OpenAI's, Anthropic's and Google's servers, which rejects what they reject.

    with ModelServer(Reply("Hello")) as server:
        client = AsyncOpenAI(base_url=server.openai_url, api_key="none")

It runs in threads of its own, so it serves trio, asyncio, blocking clients and other processes alike.
"""

import base64
import collections
import dataclasses
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import provider_rules as rules

FRESH, CACHED, OUTPUT, REASONING = 70, 30, 20, 5


@dataclasses.dataclass
class Call:
    name: str
    arguments: str = "{}"
    id: str | None = None


@dataclasses.dataclass
class Reply:
    """With `stall`, a stream stops after its text until the server closes. `cut_off` hits the token limit.

    `events` are streamed in place of the usual ones, and a stream ends cleanly after `break_after` of them.
    """

    text: str = ""
    calls: tuple[Call, ...] | list[Call] = ()
    reasoning: str = ""
    stall: bool = False
    cut_off: bool = False
    events: list[dict] | None = None
    break_after: int | None = None


@dataclasses.dataclass
class HttpError(Exception):
    """In a script, in place of a reply."""

    status: int
    message: str
    retry_after: int | None = None


STALL = object()
DONE = "[DONE]"


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def chat_answer(reply, body, new_id):
    """The whole response, and the events of its stream. So for the others."""
    calls = [
        {
            "id": c.id or new_id("call"),
            "type": "function",
            "function": {"name": c.name, "arguments": c.arguments},
        }
        for c in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text or None, "refusal": None}
    message |= {"tool_calls": calls} if calls else {}
    message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    finish = "length" if reply.cut_off else "tool_calls" if calls else "stop"
    head = {"id": new_id("chatcmpl"), "created": 1, "model": body["model"], "object": "chat.completion.chunk"}
    usage = {
        "prompt_tokens": FRESH + CACHED,
        "completion_tokens": OUTPUT,
        "total_tokens": FRESH + CACHED + OUTPUT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
        "completion_tokens_details": {"reasoning_tokens": REASONING},
    }

    def chunk(finish_reason=None, **delta):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    events = [chunk(role="assistant")]
    events += [chunk(reasoning_content=half) for half in halves(reply.reasoning)]
    events += [*[chunk(content=half) for half in halves(reply.text)], STALL]
    for index, call in enumerate(calls):
        events.append(
            chunk(tool_calls=[call | {"index": index, "function": call["function"] | {"arguments": ""}}])
        )
        for half in halves(call["function"]["arguments"]):
            events.append(chunk(tool_calls=[{"index": index, "function": {"arguments": half}}]))
    events.append(chunk(finish))
    if body.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return head | {"object": "chat.completion", "choices": choices, "usage": usage}, events


RESPONSES_USAGE = {
    "input_tokens": FRESH + CACHED,
    "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": 0},
    "output_tokens": OUTPUT,
    "output_tokens_details": {"reasoning_tokens": REASONING},
    "total_tokens": FRESH + CACHED + OUTPUT,
}


def responses_answer(reply, body, new_id):
    output, events = [], []

    def add(item, empty, delta_type, text, opening=(), **place):
        place |= {"output_index": len(output), "item_id": item["id"]}
        events.append(
            {"type": "response.output_item.added", "output_index": len(output), "item": item | empty}
        )
        events.extend(event | place for event in opening)
        events.extend(
            {"type": f"response.{delta_type}.delta", "delta": half} | place for half in halves(text)
        )
        events.append({"type": "response.output_item.done", "output_index": len(output), "item": item})
        output.append(item)

    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        item = {"type": "reasoning", "id": new_id("rs"), "summary": summary}
        if "reasoning.encrypted_content" in (body.get("include") or ()):
            item["encrypted_content"] = new_id("cipher")
        add(item, {"summary": []}, "reasoning_summary_text", reply.reasoning, summary_index=0)
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed"}
        opening = [{"type": "response.content_part.added", "part": part | {"text": ""}}]
        place = {"content_index": 0, "logprobs": []}
        add(item | {"content": [part]}, {"content": []}, "output_text", reply.text, opening, **place)
    events.append(STALL)
    for call in reply.calls:
        item = {"type": "function_call", "id": new_id("fc"), "call_id": call.id or new_id("call")}
        item |= {"name": call.name, "arguments": call.arguments, "status": "completed"}
        add(item, {"arguments": ""}, "function_call_arguments", call.arguments)
    status = "incomplete" if reply.cut_off else "completed"
    head = {"id": new_id("resp"), "object": "response", "created_at": 1, "model": body["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    response = head | {"status": status, "output": output, "usage": RESPONSES_USAGE}
    events.insert(0, {"type": "response.created", "response": head | {"status": "in_progress", "output": []}})
    events.append({"type": f"response.{status}", "response": response})
    return response, [e if e is STALL else e | {"sequence_number": n} for n, e in enumerate(events)]


def compaction_answer(reply, body, new_id):
    """The reply's text stands for the encrypted summary."""
    output = [{"type": "compaction", "id": new_id("cmp"), "encrypted_content": reply.text}]
    head = {"id": new_id("resp"), "object": "response.compaction", "created_at": 1}
    return head | {"output": output, "usage": RESPONSES_USAGE}, []


def anthropic_answer(reply, body, new_id):
    content, events = [], []

    def add(block, empty, deltas):
        index = {"index": len(content)}
        events.append({"type": "content_block_start", "content_block": block | empty} | index)
        events.extend({"type": "content_block_delta", "delta": delta} | index for delta in deltas)
        events.append({"type": "content_block_stop"} | index)
        content.append(block)

    if reply.reasoning:
        signed = {"signature": rules.signature(body)}
        deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(reply.reasoning)]
        block = {"type": "thinking", "thinking": reply.reasoning} | signed
        add(block, {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta"} | signed])
    if reply.text:
        deltas = [{"type": "text_delta", "text": half} for half in halves(reply.text)]
        add({"type": "text", "text": reply.text}, {"text": ""}, deltas)
    events.append(STALL)
    for call in reply.calls:
        block = {"type": "tool_use", "id": call.id or new_id("toolu"), "name": call.name}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(call.arguments)]
        add(block | {"input": {} if reply.cut_off else json.loads(call.arguments)}, {"input": {}}, deltas)
    reason = "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}
    spent = {"output_tokens": OUTPUT, "output_tokens_details": {"thinking_tokens": REASONING}}
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": 1}
    head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
    events.insert(0, {"type": "message_start", "message": head | {"content": [], "usage": usage}})
    events += [{"type": "message_delta", "delta": stop, "usage": spent}, {"type": "message_stop"}]
    return head | stop | {"content": content, "usage": usage | spent}, events


def gemini_answer(reply, body, new_id):
    calls = [
        {"functionCall": {"name": c.name, "args": {} if reply.cut_off else json.loads(c.arguments)}}
        for c in reply.calls
    ]
    if calls:
        calls[0]["thoughtSignature"] = base64.b64encode(b"\xfb\xff" + new_id("sig").encode()).decode()
    head = {"responseId": new_id("resp")}
    usage = {"promptTokenCount": FRESH + CACHED, "cachedContentTokenCount": CACHED}
    usage |= {"candidatesTokenCount": OUTPUT - REASONING, "thoughtsTokenCount": REASONING}
    usage |= {"totalTokenCount": FRESH + CACHED + OUTPUT}

    def response(parts, is_last=False):
        end = {"finishReason": "MAX_TOKENS" if reply.cut_off else "STOP"} if is_last else {}
        candidates = [{"content": {"role": "model", "parts": parts}, **end}]
        return head | {"candidates": candidates} | ({"usageMetadata": usage} if is_last else {})

    events = [response([{"text": half, "thought": True}]) for half in halves(reply.reasoning)]
    events += [*[response([{"text": half}]) for half in halves(reply.text)], STALL]
    parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
    parts += [{"text": reply.text}] if reply.text else []
    return response(parts + calls, True), [*events, response(calls or [{"text": ""}], True)]


def in_sdk_spelling(value):
    if isinstance(value, dict):
        names = {name: re.sub("[A-Z]", r"_\g<0>", name).lower() for name in value}
        return {names[n]: v if n in ("args", "response") else in_sdk_spelling(v) for n, v in value.items()}
    return list(map(in_sdk_spelling, value)) if isinstance(value, list) else value


GEMINI = "/v1/models/m:generateContent"
ANSWERS = {
    GEMINI: gemini_answer,
    "/v1/chat/completions": chat_answer,
    "/v1/responses": responses_answer,
    "/v1/responses/compact": compaction_answer,
    "/v1/messages": anthropic_answer,
}


class Script:
    """The server without its socket. A reply is a `Reply`, or a function from a request's body to one.

    `requests` has the body of each request that was accepted, and `rejections` the complaints.
    """

    def __init__(self, *replies):
        self.replies = collections.deque(replies)
        self.requests = []
        self.rejections = []
        self.issued = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def answer(self, path, body):
        """The response and the events of its stream. Raises `Rejected`."""
        with self._lock:
            try:
                self._check(path, body)
            except rules.Rejected as error:
                self.rejections.append(str(error))
                raise
            self.requests.append(body)
            reply = self.replies.popleft()
            reply = reply(body) if callable(reply) else reply
            if isinstance(reply, HttpError):
                raise reply
            response, events = ANSWERS[path](reply, body, lambda kind: f"{kind}_{next(self._numbers)}")
            ids = [item["id"] for item in response.get("output", ())]
            self.issued.update(zip(ids, [None, *ids], strict=False))
        events = [event for event in reply.events or events if event is not STALL or reply.stall]
        if "choices" in response:
            events.append(DONE)
        return response, events[: reply.break_after]

    def _check(self, path, body):
        rules.demand(path in ANSWERS, f"no such path: {path}")
        if path == "/v1/chat/completions":
            rules.check_chat(body)
        elif path == "/v1/messages":
            rules.check_anthropic(body)
        elif path == GEMINI:
            rules.check_gemini(in_sdk_spelling(body))
        elif "input" in body:
            rules.check_responses(body, self.issued)
        rules.demand(self.replies, "the script has no reply left")


class ModelServer(Script):
    def __enter__(self):
        self.closing = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.daemon_threads = False
        self._http.model = self
        self.anthropic_url = self.gemini_url = f"http://127.0.0.1:{self._http.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"
        self._thread = threading.Thread(target=self._http.serve_forever, args=[0.01])
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path, streams = re.subn(
            ":streamGenerate", ":generate", self.path.partition("?")[0].replace("beta/", "/")
        )
        try:
            response, events = model.answer(path, body)
        except HttpError as error:
            details = {"code": error.status, "message": error.message}
            self.send_json(error.status, {"type": "error", "error": details}, error.retry_after)
            return
        except rules.Rejected as error:
            self.send_json(
                400, {"type": "error", "error": {"type": "invalid_request_error", "message": str(error)}}
            )
            return
        if not (streams or body.get("stream")):
            self.send_json(200, response)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            if event is STALL:
                model.closing.wait()
                return
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = DONE if event is DONE else json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())

    def send_json(self, status, value, retry_after=None):
        data = json.dumps(value).encode()
        self.send_response(status)
        if retry_after is not None:
            self.send_header("Retry-After", str(retry_after))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
