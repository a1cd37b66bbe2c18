"""What each provider demands of a request, at its strictest. Nothing here knows how we render.

Each `check_*` takes a request's body, and raises `Rejected` where the provider would answer 400.
"""

import base64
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


def check_name(name, limit):
    demand(re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{limit}}}", name), f"bad name {name!r:.80}")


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
        demand(len(calls or ()) <= 128, "too many calls in one message")
        demand(
            not message.keys() & {"parsed", "annotations", "finish_reason"}, "unknown parameter in a message"
        )
        demand(re.fullmatch(r"[^\s<|\\/>]{1,64}", message.get("name", "x")), "bad name of a speaker")
        if not calls or message.get("content") is not None:
            check_parts(message.get("content"), CHAT_USER if role == "user" else CHAT_TEXT)
        for call in calls or ():
            demand(1 <= len(call["id"]) <= 40, f"bad length of the call id {call['id']!r}")
            demand(call["id"] not in seen, f"the call id {call['id']!r} is reused")
            check_name(call[call["type"]]["name"], 64)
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
    **dict.fromkeys(("input_audio", "input_video_reference"), ("type",)),
}
RESPONSES_OUTPUT = {"output_text": ["text"], "refusal": ["refusal"]}
RESPONSES_CALLS = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "computer_call")
RESPONSES_PAIRS = {f"{call}_output": call for call in (*RESPONSES_CALLS, "local_shell_call")} | {
    "mcp_approval_response": "mcp_approval_request",
    "program_output": "program",
    "tool_search_output": "tool_search_call",
    **{f"{call}_output": call for call in ("clock_call", "video_metadata_call", "video_read_call")},
}
RESPONSES_OTHERS = {
    *(
        f"{tool}_call"
        for tool in ("web_search", "file_search", "image_generation", "code_interpreter", "mcp")
    ),
    *("compaction", "compaction_trigger", "item_reference", "mcp_list_tools"),
    *("additional_tools", "configuration_update", "reasoning_deadline", "current_time_reminder"),
}


def link_of(item):
    """What a call and its output have in common. The server's own pairs may have nothing but their order."""
    if item["type"] == "mcp_approval_request":
        return item["id"]
    if item["type"] == "local_shell_call_output":
        return item.get("call_id") or item["id"]
    return item.get("call_id") or item.get("approval_request_id")


def check_responses(body, issued=None):
    """`issued` maps each item id that the server made to the id before it in its response, or None."""
    encoded(body)
    items = body["input"]
    demand(items, "no input")
    if isinstance(items, str):
        return
    ids = [item["id"] for item in items if item.get("id") and item.get("type") != "local_shell_call_output"]
    demand(len(ids) == len(set(ids)), "an item id is repeated")
    demand(all(len(each) <= 64 for each in ids), "an item id is too long")
    unanswered, seen = {}, set()
    for index, item in enumerate(items):
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        unknown = item.keys() & {"provider_data", "parsed_arguments", "created_by"}
        demand(not unknown, f"unknown parameters {unknown}")
        if (caller := item.get("caller") or {}).get("type") == "program":
            demand(("program", caller["caller_id"]) in seen, "a caller is not in the input")
        if kind == "message":
            check_responses_message(item)
        elif kind == "reasoning":
            check_reasoning(item, items[index + 1 : index + 2], body.get("store", True), issued)
        elif kind in RESPONSES_PAIRS.values():
            call = kind, link_of(item)
            if kind in RESPONSES_CALLS:
                demand(1 <= len(call[1]) <= 64, f"bad length of the call id {call[1]!r}")
                demand(call not in seen, f"the call id {call[1]!r} is reused")
            demand(call not in unanswered, f"{call} is open twice")
            seen.add(call)
            unanswered[call] = item
            if kind in ("function_call", "custom_tool_call"):
                check_name(item["name"], 128)
            if kind == "function_call":
                demand(item.get("id", "fc").startswith("fc"), "a function call's id must begin with fc")
                demand(len(item["arguments"]) <= 1_048_576, "arguments are too long")
                check_arguments(item["arguments"])
        elif kind in RESPONSES_PAIRS:
            call = RESPONSES_PAIRS[kind], link_of(item)
            demand(call in unanswered, f"no call for the output {call}")
            demand(
                unanswered.pop(call).get("caller") in (None, item.get("caller")), "an output lacks its caller"
            )
            if kind in ("function_call_output", "custom_tool_call_output"):
                check_parts(item["output"], RESPONSES_INPUT)
                demand(len(item["output"]) <= 10_485_760, "an output is too long")
        else:
            demand(kind in RESPONSES_OTHERS, f"unknown item type {kind!r}")
            demand(kind != "compaction_trigger" or item is items[-1], "a compaction trigger is not last")
        before = (issued or {}).get(item.get("id"))
        if before and before.startswith("rs"):
            demand(index and items[index - 1].get("id") == before, f"{item['id']} lacks its reasoning item")
    busy = {("program", (item.get("caller") or {}).get("caller_id")) for item in items}
    owed = [call for call, item in unanswered.items() if not item.get("async") and call not in busy]
    demand(not owed, f"no output for {owed}")


def check_responses_message(item):
    demand(item["role"] in ("system", "developer", "user", "assistant"), f"unknown role {item['role']!r}")
    check_parts(item["content"], RESPONSES_OUTPUT if item["role"] == "assistant" else RESPONSES_INPUT)
    demand(item.get("id", "msg").startswith("msg"), "a message's id must begin with msg")
    for part in item["content"] if isinstance(item["content"], list) else ():
        demand("parsed" not in part, "unknown parameter 'parsed'")


def check_reasoning(item, following, stored, issued):
    demand(item.get("id") and isinstance(item.get("summary"), list), "reasoning needs an id and a summary")
    demand("status" not in item, "unknown parameter 'status'")
    demand(stored or item.get("encrypted_content"), f"{item['id']} cannot be found: nothing was stored")
    successor = following[0].get("id") if following else None
    demand(successor, f"{item['id']} lacks the item that followed it")
    if issued is not None and item["id"] in issued:
        demand(issued.get(successor) == item["id"], f"{item['id']} is followed by another item")


SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
ANTHROPIC_BLOCKS = {
    "prompt": {"text"},
    "system": {"text", "tool_addition", "tool_removal"},
    "user": {"text", "image", "document", "search_result", "tool_result", "container_upload"},
    "result": {"text", "image", "document", "search_result", "tool_reference", "browser_state"},
    "error": {"text"},
    "assistant": {
        *("text", "tool_use", "compaction", "fallback", "container_upload", "mcp_tool_listing"),
        *("connector_text", *SERVER_CALLS, *THINKING),
    },
}
BEGINNINGS = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "image/gif": b"GIF8"}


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
        allowed = kind in ANTHROPIC_BLOCKS[place] or (place == "assistant" and kind.endswith("_tool_result"))
        demand(allowed, f"a {kind!r} block is not allowed in {place} content")
        demand("parsed_output" not in block, "unknown field 'parsed_output'")
        if kind == "text":
            demand(not is_blank(block["text"]), "a text block is blank")
        elif kind in THINKING:
            demand(block.get("signature") or block.get("data"), "thinking has no signature")
        elif kind == "tool_use":
            demand(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), f"bad tool_use id {block['id']!r}")
            demand(isinstance(block["input"], dict), "a tool_use needs an object")
            check_name(block["name"], 128)
        elif kind == "tool_result":
            demand(not ("status" in block and "is_error" in block), "status and is_error are combined")
            if block.get("is_error") or block.get("content"):
                check_blocks(block.get("content"), "error" if block.get("is_error") else "result")
        elif kind in ("image", "document"):
            check_source(kind, block["source"])


def check_source(kind, source):
    demand(any(map(source.get, ("data", "url", "file_id", "content"))), f"an empty {kind}")
    images = ("image/jpeg", "image/png", "image/gif", "image/webp")
    if source["type"] == "base64":
        demand(source["media_type"] in (images if kind == "image" else ["application/pdf"]), "bad media type")
        for media_type, beginning in BEGINNINGS.items():
            is_so = source["data"].startswith(base64.b64encode(beginning[:3]).decode())
            demand(not is_so or source["media_type"] == media_type, "an image does not match its media type")


def check_anthropic(body):
    demand(len(encoded(body)) <= 32 * 2**20, "the request is too large")
    if "system" in body:
        check_blocks(body["system"], "prompt")
    demand(0 < len(body["messages"]) <= 100_000, "no messages, or too many")
    for message in body["messages"]:
        demand(message["role"] in ("user", "assistant", "system"), f"the role {message['role']!r} is refused")
        if message["content"] or not message.get("output_config"):
            check_blocks(message["content"], message["role"])
            demand(blocks_of(message["content"])[-1]["type"] not in THINKING, "a message ends with thinking")
    turns = merged(body["messages"])
    roles = "".join(role[0] for role, _ in turns)
    demand(not re.search("^s|as|su", roles), "a system message must follow the user and precede a reply")
    blocks = [block for _, content in turns for block in content]
    summaries = [i for i, b in enumerate(blocks) if b["type"] == "compaction" and b.get("signature")]
    demand(summaries in ([], [0]), "a compaction block is not first")
    demand(turns[0][0] == "user" or summaries, "the first message is not the user's")
    is_paused = any(b["type"] in SERVER_CALLS or b["type"] == "compaction" for b in turns[-1][1])
    demand(turns[-1][0] != "assistant" or is_paused, "this model takes no prefill")
    ids = [block["id"] for block in blocks if block["type"] in ("tool_use", *SERVER_CALLS)]
    demand(len(ids) == len(set(ids)), "tool_use ids are not unique")
    check_results(turns)
    check_server_tools(turns)
    check_cache_marks([*blocks_of(body.get("system", [])), *blocks])
    check_signatures(body, turns)


def check_results(turns):
    calls, running, toolsets = [], set(), {}
    for _, content in turns:
        results = [block for block in content if block["type"] == "tool_result"]
        first = [block["tool_use_id"] for block in results if block["tool_use_id"] not in running]
        demand(sorted(first) == sorted(calls), f"the calls {calls} have the results {first}")
        demand(content[: len(results)] == results, "results do not come first")
        for result in results:
            demand(result.get("toolset_name") == toolsets[result["tool_use_id"]], "a toolset_name differs")
            (running.add if result.get("status") == "running" else running.discard)(result["tool_use_id"])
        calls = [block["id"] for block in content if block["type"] == "tool_use"]
        toolsets |= {b["id"]: b.get("toolset_name") for b in content if b["type"] == "tool_use"}


def check_server_tools(turns):
    """A server's call stays open only while nothing but results follows it."""
    awaited, seen = set(), set()
    for role, content in turns:
        for index, block in enumerate(content):
            kind = block["type"]
            if "tool_id" in (block.get("caller") or {}):
                demand(block["caller"]["tool_id"] in seen, "a caller is not in the history")
            if kind in SERVER_CALLS:
                awaited.add(block["id"])
                seen.add(block["id"])
            elif kind.endswith("_tool_result"):
                demand(block["tool_use_id"] in awaited, f"{block['tool_use_id']} has a result and no call")
                awaited.remove(block["tool_use_id"])
            elif kind == "fallback" or (role != "assistant" and kind != "tool_result"):
                demand(not awaited, f"the server's calls {awaited} have no result")
            if kind == "fallback":
                demand(all(b["type"] != "tool_use" for b in content[:index]), "a call precedes a fallback")


def check_cache_marks(blocks):
    def marks(block):
        for inner in (block.get("content"), block.get("source")):
            for each in inner if isinstance(inner, list) else [inner]:
                yield from marks(each) if isinstance(each, dict) else ()
        if block.get("cache_control"):
            yield block["cache_control"].get("ttl") or "5m"

    found = [mark for block in blocks for mark in marks(block)]
    demand(len(found) <= 4, "more than four cache marks")
    demand(found == sorted(found), "a mark for an hour follows a shorter one")


def check_gemini(body):
    """`body` is in the SDK's spelling."""
    encoded(body)
    contents = body["contents"]
    demand(contents and contents[0]["role"] == contents[-1]["role"] == "user", "the user must begin and end")
    calls, before = [], None
    for content in contents:
        role, parts = content["role"], content["parts"]
        demand(role in ("user", "model") and parts, "a content has an unknown role or no parts")
        responses = [part["function_response"] for part in parts if "function_response" in part]
        named = [[(each["name"], each.get("id")) for each in group] for group in (calls, responses)]
        demand(named[0] == named[1], f"calls and responses differ: {named}")
        demand(not responses or (len(responses) == len(parts) and role == "user"), "responses are not alone")
        calls = [part["function_call"] for part in parts if "function_call" in part]
        if calls:
            demand((before, role) == ("user", "model"), "a call must come right after the user or a response")
            first = next(part for part in parts if "function_call" in part)
            demand(first.get("thought_signature"), "a function call is missing a thought_signature")
        for call in calls:
            demand(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", call["name"]), "bad name of a function")
            demand(isinstance(call["args"], dict), "args are not an object")
        for part in parts:
            demand(part.keys() - {"thought", "thought_signature"}, "a part has no data")
            is_empty = "text" in part and is_blank(part["text"])
            demand(not is_empty or part.get("thought_signature"), "a text part is empty")
        before = role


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
            if (block.get("signature") or "").startswith("bound:"):
                demand(block["signature"] == signature(body, turns[:index]), "thinking's prefix has changed")
