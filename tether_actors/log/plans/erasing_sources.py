"""Erasing a text from another program's record, which that program must still be able to read."""

import json
import re
from collections.abc import Callable

from tether_actors.errors import ArgumentError
from tether_actors.log.values.event import ERASED

# Fields that hold no user's text, but say what a record is and link it to others: at its top, and anywhere.
_LINKS = frozenset(
    {"id", "parent", "ns", "task", "path", "slots", "class", "checkpoint", "new_versions"}
    | {"conversation_id", "head_id", "revision", "scope", "forked_from"}
    | {"uuid", "parentUuid", "logicalParentUuid", "leafUuid", "sessionId", "agentId"}
)
_OPAQUE = frozenset({"$messages", "$message", "$serde", "tether_types", "usage", "usage_metadata"})
_TAGS = frozenset({"type", "kind", "part_kind", "role", "state", "status", "outcome", "finish_reason"})

_HOLE = re.compile("(\x01.)")
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|\x01.|[\[\]{}]|[^\s"\[\]{},:\x01]+')
_WORD = re.compile(r"[$_a-z][A-Za-z_:-]*")
_MACHINE_MADE = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}|\d{4}-\d\d-\d\dT[\d:.+Z-]+|PT[\d.HMS]+")
_LITERAL = re.compile(r"true|false|null|NaN|-?Infinity|-?\d\d?")


def erased_from_record(record: str, erase: Callable[[str], str]) -> str:
    """`record` is JSON with holes. A chance match within an id, a time or a field's name is left."""
    # For each open object or list, the name of the field that is being read.
    path: list[str] = []

    def in_piece(piece: str) -> str:
        try:
            text = json.loads(f'"{piece}"')
        except ValueError:  # A hole has cut an escape in two.
            return erase(piece)
        return piece if (erased := erase(text)) == text else json.dumps(erased)[1:-1]

    def in_string(text: str) -> str:
        return "".join(each if at % 2 else in_piece(each) for at, each in enumerate(_HOLE.split(text)))

    def is_bookkeeping(names: list[str]) -> bool:
        return names in ([], [""]) or names[0] in _LINKS or not _OPAQUE.isdisjoint(names)

    def in_name(name: str) -> str:
        if is_bookkeeping(path[:-1]) and path[:-1] != [""]:
            return name
        if not _WORD.fullmatch(name) or "-" in name:
            return in_string(name)
        if erase(name) == ERASED:
            raise ArgumentError("nothing was erased: the text is the name of a field in a framework's record")
        return name

    def in_token(found: re.Match[str]) -> str:
        token, text = found[0], (found[1] or "")[1:-1]
        if token in "[{":
            path.append("")
        elif token in "]}":
            del path[-1:]
        elif found[2]:
            path[-1:] = [text]
            return f'"{in_name(text)}"{found[2]}'
        elif token[0] == "\x01" or is_bookkeeping(path) or _LITERAL.fullmatch(token):
            pass
        elif not found[1]:
            return token if erase(token) == token else f'"{erase(token)}"'
        elif _MACHINE_MADE.fullmatch(text):
            return f'"{ERASED}"' if erase(text) == ERASED else token
        elif path[-1] not in _TAGS or not _WORD.fullmatch(text):
            return f'"{in_string(text)}"'
        return token

    return record if erase(record) == record else _TOKEN.sub(in_token, record)
