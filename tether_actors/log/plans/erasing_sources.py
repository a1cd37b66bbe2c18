"""Erasing a text from another program's record, which that program must still be able to read."""

import json
import re
from collections.abc import Callable, Sequence

import attrs

from tether_actors.errors import ArgumentError
from tether_actors.log.values.event import ERASED
from tether_actors.log.values.sources import HOLE

_NUMBERED_HOLE = re.compile(f"({HOLE}.)")
# A string, with a colon if it names a field; a hole; a bracket; or a bare value such as a number.
_TOKEN = re.compile(
    rf'(?P<string>"(?:[^"\\]|\\.)*+")(?P<colon>\s*:)?|{HOLE}.|[\[\]{{}}]|[^\s"\[\]{{}},:{HOLE}]+'
)
_IDENTIFIER = re.compile(r"[$_a-z][A-Za-z_:-]*")
_MACHINE_MADE = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}|\d{4}-\d\d-\d\dT[\d:.+Z-]+|PT[\d.HMS]+")
_DECIMAL = re.compile(r"[\d.E+-]+")
_LITERAL = re.compile(r"true|false|null|NaN|-?Infinity|-?\d\d?")


@attrs.frozen(kw_only=True)
class ForeignFields:
    """The names of other people's fields that erasing must treat apart."""

    # At the top of a record, these link it to others. They are left whole.
    links: frozenset[str]
    # Anywhere in a record, these hold no user's text. They are left whole.
    opaque: frozenset[str]
    # Anywhere in a record, these say what kind of thing it is. They are left if they hold one identifier.
    tags: frozenset[str]
    # Anywhere in a record, these hold the user's own JSON, in which only `message_tags` are tags.
    users: frozenset[str]
    message_tags: frozenset[str]
    # Anywhere in a record, these hold counts, under names that a framework reads. Only their words change.
    counts: frozenset[str]
    # Erases from the values that a record holds in another encoding than JSON.
    in_packed: Callable[[str, "FieldEraser"], str]
    # What providers keep in a reply's `extra`. It is bound to all that came before, and may hold that,
    # encrypted, so it is dropped.
    seals: frozenset[str]
    # The same, in the `extra` of reasoning alone.
    reasoning_seals: frozenset[str]


def erased_from_record(record: str, erase: Callable[[str], str], fields: ForeignFields) -> str:
    """`record` is JSON with holes. A chance match within an id, a time or a field's name is left."""
    eraser = FieldEraser(erase, fields)
    record = fields.in_packed(record, eraser)
    if erase(record) == record:
        return record
    return _TOKEN.sub(_RecordEraser(eraser, fields).in_token, record)


class FieldEraser:
    """What becomes of a name, a string or a number in a record. A path is the names that lead to it."""

    def __init__(self, erase: Callable[[str], str], fields: ForeignFields) -> None:
        self.erase = erase
        self._fields = fields

    def may_change_name(self, name: str) -> bool:
        if not _IDENTIFIER.fullmatch(name) or "-" in name:
            return True
        if self.erase(name) == ERASED:
            raise ArgumentError("nothing was erased: the text is the name of a field in a framework's record")
        return False

    def may_change_string(self, text: str, path: Sequence[str]) -> bool:
        fields = self._fields
        if _MACHINE_MADE.fullmatch(text):
            return self.erase(text) == ERASED
        if not fields.counts.isdisjoint(path) and _DECIMAL.fullmatch(text):
            return False
        tags = fields.tags if fields.users.isdisjoint(path) else fields.message_tags
        return not (path[-1] in tags and _IDENTIFIER.fullmatch(text))

    def may_change_number(self, text: str, path: Sequence[str]) -> bool:
        return not _LITERAL.fullmatch(text) and self._fields.counts.isdisjoint(path)


class _RecordEraser:
    """Is given the tokens of one record, in order."""

    def __init__(self, eraser: FieldEraser, fields: ForeignFields) -> None:
        self._eraser = eraser
        self._erase = eraser.erase
        self._fields = fields
        # For each open object or list, the name of the field that is being read. A list has "".
        self._path: list[str] = []

    def in_token(self, found: re.Match[str]) -> str:
        token = found[0]
        if token in ("[", "{"):
            self._path.append("")
            return token
        if token in ("]", "}"):
            del self._path[-1:]
            return token
        if found["colon"]:
            name = found["string"][1:-1]
            self._path[-1:] = [name]
            return f'"{self._in_name(name)}"{found["colon"]}'
        if token[0] == HOLE or self._is_bookkeeping(self._path):
            return token
        if found["string"]:
            text = token[1:-1]
            return (
                f'"{self._around_holes(text)}"' if self._eraser.may_change_string(text, self._path) else token
            )
        erased = self._erase(token) if self._eraser.may_change_number(token, self._path) else token
        return token if erased == token else f'"{erased}"'

    def _is_bookkeeping(self, path: list[str]) -> bool:
        if path in ([], [""]):
            return True
        return path[0] in self._fields.links or not self._fields.opaque.isdisjoint(path)

    def _in_name(self, name: str) -> str:
        outer = self._path[:-1]
        if outer != [""] and self._is_bookkeeping(outer):
            return name
        return self._around_holes(name) if self._eraser.may_change_name(name) else name

    def _around_holes(self, text: str) -> str:
        parts = _NUMBERED_HOLE.split(text)
        parts[::2] = [self._in_escaped(part) for part in parts[::2]]
        return "".join(parts)

    def _in_escaped(self, escaped: str) -> str:
        try:
            text = json.loads(f'"{escaped}"')
        except ValueError:  # A hole has cut an escape in two.
            return self._erase(escaped)
        erased = self._erase(text)
        return escaped if erased == text else json.dumps(erased)[1:-1]
