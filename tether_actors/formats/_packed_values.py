"""Erasing a text from the values that LangGraph's serializer made, without making any of their objects.

A record holds one as `{"$serde": [FORMAT, BASE64]}`. In msgpack, an object is an extension whose data is
its module, its class and its arguments.
"""

import base64
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import attrs

from tether_actors.errors import ArgumentError
from tether_actors.log.plans.erasing_sources import FieldEraser
from tether_actors.log.values.event import ERASED
from tether_actors.log.values.sources import HOLE

_PACKED = re.compile(r'(?<=\{"\$serde":\[")((?:[^"\\]|\\.)*)","([^"]*)(?="\]\})')
_ONE_ARGUMENT = (0, 3)
_ARRAY = 6
_SNAPSHOT = 7


@attrs.frozen
class _Extension:
    code: int
    data: bytes


def _refuse(where: str) -> NoReturn:
    raise ArgumentError(f"nothing was erased: {where}, which cannot be changed; delete the thread instead")


def erased_from_packed(record: str, eraser: FieldEraser) -> str:
    def erased(found: re.Match[str]) -> str:
        format, text = found.groups()
        if HOLE in text:  # The bytes are also a message's file, and are erased there.
            return found[0]
        data = _Values(eraser).in_format(format, base64.b64decode(text))
        return f'{format}","{base64.b64encode(data).decode()}'

    return _PACKED.sub(erased, record) if '"$serde"' in record else record


class _Values:
    def __init__(self, eraser: FieldEraser) -> None:
        self._eraser = eraser
        self._changes = 0

    def in_format(self, format: str, data: bytes) -> bytes:
        if format == "msgpack":
            return self._in_msgpack(data, None)
        if format in ("bytes", "bytearray", "null"):
            return self._in_bytes(data)
        if format != "pickle":
            _refuse(f"the text may be in a value that was serialized as {format!r:.40}")
        if self._is_in(data):
            _refuse("the text is in a pickled value")
        return data

    def _is_in(self, data: bytes, encoding: str = "utf-8") -> bool:
        text = data.decode(encoding, errors="replace")
        return self._eraser.erase(text) != text

    def _text(self, text: str) -> str:
        erased = self._eraser.erase(text)
        self._changes += erased != text
        return erased

    def _in_bytes(self, data: bytes) -> bytes:
        if not self._is_in(data):
            return data
        try:
            return self._text(data.decode()).encode()
        except UnicodeDecodeError:
            _refuse("the text is in binary data")

    def _in_msgpack(self, data: bytes, code: int | None) -> bytes:
        """`code` is that of the extension which holds the data."""
        try:
            import ormsgpack
        except ModuleNotFoundError:
            raise ArgumentError(
                "nothing was erased: LangGraph's values can only be searched with the 'langgraph' extra"
            ) from None

        def packed(extension: Any) -> Any:
            return ormsgpack.Ext(extension.code, extension.data)

        before, keys = self._changes, ormsgpack.OPT_NON_STR_KEYS
        try:
            value = ormsgpack.unpackb(data, ext_hook=_Extension, option=keys)
        except ormsgpack.MsgpackDecodeError:
            _refuse("the text may be in a value that is not valid msgpack")
        value = (
            self._in_value(value, ["values"]) if code in (None, _SNAPSHOT) else self._in_object(value, code)
        )
        return data if self._changes == before else ormsgpack.packb(value, default=packed, option=keys)

    def _in_object(self, parts: Any, code: int | None) -> Any:
        match parts:
            case [str(dtype), _, _, bytes(items)] if code == _ARRAY:
                if ("U" in dtype and self._is_in(items, "utf-32-le")) or (
                    "S" in dtype and self._is_in(items)
                ):
                    _refuse("the text is in an array")
            case [str(), str(name), str(argument), *_] if code in _ONE_ARGUMENT and "Secret" not in name:
                # Such as a UUID, a time, an address or an enum's member. A part of one is a chance match.
                if self._eraser.erase(argument) == ERASED:
                    _refuse(f"the text is the value of a {name}")
            case ["datetime", *_]:
                pass
            case ["langgraph.types", "Send", [node, *arguments]]:
                return [*parts[:2], [node, *self._in_value(arguments, ["values"])]]
            case [str(module), str(name), arguments, *method]:
                return [module, name, self._in_value(arguments, ["values"]), *method]
        return parts

    def _in_value(self, value: Any, path: Sequence[str]) -> Any:
        eraser = self._eraser
        if type(value) is _Extension:
            return _Extension(value.code, self._in_msgpack(value.data, value.code))
        if type(value) is dict:
            return {self._in_key(key): self._in_value(each, [*path, str(key)]) for key, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._in_value(each, [*path, ""]) for each in value)
        if type(value) is bytes:
            return self._in_bytes(value)
        if type(value) is str:
            return self._text(value) if eraser.may_change_string(value, path) else value
        if type(value) in (int, float) and eraser.may_change_number(str(value), path):
            erased = self._text(str(value))
            return value if erased == str(value) else erased
        return value

    def _in_key(self, key: Any) -> Any:
        if type(key) is not str:
            return self._in_value(key, [""])
        return self._text(key) if self._eraser.may_change_name(key) else key
