"""What each provider demands of a request, at its strictest. Nothing here knows how we render.

Each `check_*` takes a request's body, and raises `Rejected` where the provider would answer 400.
"""

import hashlib
import json
import re

THINKING = ("thinking", "redacted_thinking")


class Rejected(AssertionError):
    pass


def demand(condition, complaint):
    if not condition:
        raise Rejected(complaint)


def is_blank(text):
    return not text.replace("\u200b", "").strip()


def encoded(body):
    try:
        return json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise Rejected(f"the body is not JSON in UTF-8: {error}") from error


def check_arguments(text):
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise Rejected(f"arguments are not JSON: {text!r:.60}") from None
    demand(isinstance(value, dict), f"arguments are not an object: {text!r:.60}")
    encoded(value)


def check_parts(content, allowed):
    """How OpenAI treats empty content is not established, so it counts as refused."""
    demand(isinstance(content, str | list) and content, f"no content: {content!r}")
    for part in content if isinstance(content, list) else ():
        demand(part.get("type") in allowed, f"a part of type {part.get('type')!r} is not allowed here")
        demand(any(part.get(name) for name in allowed[part["type"]]), f"an empty part: {part!r:.80}")


CHAT_TEXT = {"text": ["text"]}
CHAT_USER = CHAT_TEXT | {kind: [kind] for kind in ("image_url", "input_audio", "file")}


def check_chat(body):
    encoded(body)
    demand(body["messages"], "no messages")
    unanswered, seen = set(), set()
    for message in body["messages"]:
        role = message.get("role")
        demand(role in ("system", "developer", "user", "assistant", "tool"), f"unknown role {role!r}")
        if role == "tool":
            demand(message.get("tool_call_id") in unanswered, "a tool message answers no preceding call")
            unanswered.remove(message["tool_call_id"])
        else:
            demand(not unanswered, f"no tool message for {unanswered} before a {role} message")
        calls = message.get("tool_calls")
        demand(calls is None or (calls and role == "assistant"), "tool_calls is empty or misplaced")
        demand("parsed" not in message, "unknown parameter 'parsed'")
        if not calls or message.get("content") is not None:
            check_parts(message.get("content"), CHAT_USER if role == "user" else CHAT_TEXT)
        for call in calls or ():
            demand(1 <= len(call["id"]) <= 40, f"bad length of the call id {call['id']!r}")
            demand(call["id"] not in seen, f"the call id {call['id']!r} is reused")
            demand(call[call["type"]]["name"], "a call has no name")
            if call["type"] == "function":
                demand(call["function"].keys() == {"name", "arguments"}, "unknown parameter in a function")
                check_arguments(call["function"]["arguments"])
            unanswered.add(call["id"])
            seen.add(call["id"])
    demand(not unanswered, f"no tool message for {unanswered}")


RESPONSES_INPUT = {
    "input_text": ["text"],
    "input_image": ["image_url", "file_id"],
    "input_file": ["file_data", "file_url", "file_id"],
}
RESPONSES_OUTPUT = {"output_text": ["text"], "refusal": ["refusal"]}
RESPONSES_CALLS = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "computer_call")
RESPONSES_OTHERS = ("web_search_call", "compaction", "item_reference")


def check_responses(body, issued=None):
    """`issued` maps each item id that the server made to the id before it in its response, or None."""
    encoded(body)
    items = body["input"]
    demand(items, "no input")
    if isinstance(items, str):
        return
    ids = [item["id"] for item in items if item.get("id")]
    demand(len(ids) == len(set(ids)), "an item id is repeated")
    unanswered, seen = set(), set()
    for index, item in enumerate(items):
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        demand(not item.keys() & {"provider_data", "parsed_arguments"}, "unknown parameter in an item")
        if kind == "message":
            check_responses_message(item)
        elif kind == "reasoning":
            check_reasoning(item, items[index + 1 : index + 2], body.get("store", True), issued)
        elif kind in RESPONSES_CALLS:
            demand(1 <= len(item["call_id"]) <= 64, f"bad length of the call id {item['call_id']!r}")
            demand((kind, item["call_id"]) not in seen, f"the call id {item['call_id']!r} is reused")
            seen.add((kind, item["call_id"]))
            unanswered.add((kind, item["call_id"]))
            if kind == "function_call":
                demand(item.get("id", "fc").startswith("fc"), "a function call's id must begin with fc")
                demand(item["name"], "a call has no name")
                check_arguments(item["arguments"])
        elif kind.removesuffix("_output") in RESPONSES_CALLS:
            call = (kind.removesuffix("_output"), item["call_id"])
            demand(call in unanswered, f"no call for the output {call}")
            unanswered.remove(call)
            if kind in ("function_call_output", "custom_tool_call_output"):
                check_parts(item["output"], RESPONSES_INPUT)
                demand(len(item["output"]) <= 10_485_760, "an output is too long")
        else:
            demand(kind in RESPONSES_OTHERS, f"unknown item type {kind!r}")
        before = (issued or {}).get(item.get("id"))
        if before and before.startswith("rs"):
            demand(index and items[index - 1].get("id") == before, f"{item['id']} lacks its reasoning item")
    demand(not unanswered, f"no output for {unanswered}")


def check_responses_message(item):
    demand(item["role"] in ("system", "developer", "user", "assistant"), f"unknown role {item['role']!r}")
    check_parts(item["content"], RESPONSES_OUTPUT if item["role"] == "assistant" else RESPONSES_INPUT)
    demand(item.get("id", "msg").startswith("msg"), "a message's id must begin with msg")
    for part in item["content"] if isinstance(item["content"], list) else ():
        demand("parsed" not in part, "unknown parameter 'parsed'")


def check_reasoning(item, following, stored, issued):
    demand(item.get("id") and isinstance(item.get("summary"), list), "reasoning needs an id and a summary")
    demand(stored or item.get("encrypted_content"), f"{item['id']} cannot be found: nothing was stored")
    successor = following[0].get("id") if following else None
    demand(successor, f"{item['id']} lacks the item that followed it")
    if issued is not None and item["id"] in issued:
        demand(issued.get(successor) == item["id"], f"{item['id']} is followed by another item")


ANTHROPIC_BLOCKS = {
    "system": {"text"},
    "user": {"text", "image", "document", "search_result", "tool_result"},
    "result": {"text", "image", "document", "search_result"},
    "assistant": {"text", "tool_use", "server_tool_use", "web_search_tool_result", "compaction", *THINKING},
}


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def merged(messages):
    """(role, blocks), with consecutive messages of one role joined, as the server joins them."""
    turns = []
    for message in messages:
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(blocks_of(message["content"]))
    return turns


def check_blocks(content, place):
    demand(content, f"empty {place} content")
    for block in blocks_of(content):
        kind = block.get("type")
        demand(kind in ANTHROPIC_BLOCKS[place], f"a {kind!r} block is not allowed in {place} content")
        demand("parsed_output" not in block, "unknown field 'parsed_output'")
        if kind == "text":
            demand(not is_blank(block["text"]), "a text block is blank")
        elif kind in THINKING:
            demand(block.get("signature") or block.get("data"), "thinking has no signature")
        elif kind == "tool_use":
            demand(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), f"bad tool_use id {block['id']!r}")
            demand(
                isinstance(block["input"], dict) and block["name"], "a tool_use needs a name and an object"
            )
        elif kind == "tool_result":
            demand(not ("status" in block and "is_error" in block), "status and is_error are combined")
            if block.get("is_error") or block.get("content"):
                check_blocks(block.get("content"), "result")
        elif kind in ("image", "document"):
            check_source(kind, block["source"])


def check_source(kind, source):
    demand(source.get("data") or source.get("url") or source.get("file_id"), f"an empty {kind}")
    images = ("image/jpeg", "image/png", "image/gif", "image/webp")
    if source["type"] == "base64":
        demand(source["media_type"] in (images if kind == "image" else ["application/pdf"]), "bad media type")


def check_anthropic(body):
    demand(len(encoded(body)) <= 32 * 2**20, "the request is too large")
    if "system" in body:
        check_blocks(body["system"], "system")
    demand(0 < len(body["messages"]) <= 100_000, "no messages, or too many")
    for message in body["messages"]:
        demand(message["role"] in ("user", "assistant"), f"the role {message['role']!r} is refused")
        check_blocks(message["content"], message["role"])
        demand(blocks_of(message["content"])[-1]["type"] not in THINKING, "a message ends with thinking")
    turns = merged(body["messages"])
    blocks = [block for _, content in turns for block in content]
    summaries = [i for i, b in enumerate(blocks) if b["type"] == "compaction" and b.get("signature")]
    demand(summaries in ([], [0]), "a compaction block is not first")
    demand(turns[0][0] == "user" or summaries, "the first message is not the user's")
    demand(turns[-1][0] == "user", "this model takes no prefill")
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    demand(len(ids) == len(set(ids)), "tool_use ids are not unique")
    calls = []
    for _, content in turns:
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        demand(sorted(results) == sorted(calls), f"the calls {calls} have the results {results}")
        demand(all(b["type"] == "tool_result" for b in content[: len(results)]), "results do not come first")
        calls = [block["id"] for block in content if block["type"] == "tool_use"]
    check_signatures(body, turns)


def signature(body, turns=None):
    """The signature of thinking that answers this request. It covers earlier thinking too."""
    tools = sorted(json.dumps(tool, sort_keys=True) for tool in body.get("tools", ()))
    turns = merged(body["messages"]) if turns is None else turns
    prefix = json.dumps([blocks_of(body.get("system", [])), tools, turns], sort_keys=True)
    return "bound:" + hashlib.sha256(prefix.encode()).hexdigest()[:16]


def check_signatures(body, turns):
    """Only what `signature` made is bound to its prefix, as only newer models' thinking is."""
    for index, (_, content) in enumerate(turns):
        for block in content:
            if block.get("signature", "").startswith("bound:"):
                demand(block["signature"] == signature(body, turns[:index]), "thinking's prefix has changed")
