"""Searching: what a record said, its words as index terms, and how well it answers a query.

A term is a word's CRC-32, so an index holds no text, and no text reaches a database's query language.
Stored indexes hold these terms: the recipe is part of the format.
"""

import functools
import itertools
import operator
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from zlib import crc32

import attrs
import orjson

from tether_actors.errors import ArgumentError
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.messages import Role
from tether_actors.log.values.records import decode_record, type_test

MAX_QUERY = 1024
MAX_HITS = 1000
# So many matches, from the newest sessions, are ranked.
CANDIDATES = 2000

_MAX_WORDS = 64
_MOST_PARTS_JOINED = 4
_LONGEST_IDENTIFIER = 100
_MOST_TERMS_IN_ORDER = 2000
_SNIPPET = 160
_MOST_STRETCHES_REMEMBERED = 200_000
# Eight hex digits and a space.
_TERM_LENGTH = 9
_is_message = type_test(
    "user/message", "assistant/message", "tool/result", "system/message", "developer/message"
)
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where spaces do not set a word apart.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff"
)
# The planes of Unicode that have combining marks, as far as they have them.
_RANGES_WITH_MARKS = range(0x300, 0x20000), range(0xE0000, 0xE1000)
# These marks only choose a glyph, so a word is the same without them.
_VARIATION_SELECTOR = re.compile("[\u180b-\u180d\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_ASCII_RUN = re.compile("()([A-Za-z0-9]+)")
_NOT_SAID = re.compile("type|id|.*_id|status|data|signature|encrypted_.*|media_type")


@attrs.frozen
class Hit:
    """A message that a search found, and a line of it around the words."""

    session_id: SessionId
    seq: int
    role: Role
    snippet: str


class SearchedText(NamedTuple):
    role: Role
    text: str


def _opaque_texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if type(value) is dict:
            pending += [member for name, member in reversed(value.items()) if not _NOT_SAID.fullmatch(name)]
        elif type(value) is list:
            pending += reversed(value)
        elif type(value) in (str, int, float):
            yield str(value)


def _texts(content: list[Any]) -> Iterator[str]:
    for block in content:
        if type(block) is str:
            yield block
            continue
        kind = block["type"]
        if kind == "text":
            yield block["text"]
        elif kind == "tool_result":
            yield from map(_unescaped, _texts(block.get("content", ())))
        elif kind == "tool_call":
            yield f"{block['name']} {_unescaped(block['arguments'])}"
        elif kind == "opaque":
            yield from _opaque_texts(block.get("data"))
        elif kind == "media":
            yield block.get("name", "")


def _unescaped(text: str) -> str:
    """In JSON, an escape hides a word or sticks to it."""
    if "\\" not in text:
        return text

    def decoded(escapes: re.Match[str]) -> str:
        try:
            return str(orjson.loads(f'"{escapes[0]}"'))
        except orjson.JSONDecodeError:
            return escapes[0]

    is_json = text.lstrip()[:1] in ("{", "[", '"')
    return re.sub(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+', decoded, text) if is_json else text


def said_in(record: bytes) -> SearchedText | None:
    """A message as the transcript has it. A summary or an edit was not said, and neither was reasoning."""
    if not _is_message(record):
        return None
    try:
        _, _, data, options = decode_record(record)
        message = data if "role" in data else data["message"]
        if options and "replace" in options:
            return None
        return SearchedText(message["role"], "\n".join(_texts(message.get("content", ()))))
    except (ValueError, LookupError, TypeError):  # Damage, which opening the session reports.
        return None


@functools.cache
def _marks() -> str:
    """The combining marks, as ranges for a character class. `re` has no class of its own for them."""
    chars = map(chr, itertools.chain(*_RANGES_WITH_MARKS))
    ranges = []
    for category, group in itertools.groupby(chars, unicodedata.category):
        if category.startswith("M"):
            marks = list(group)
            ranges.append(f"{marks[0]}-{marks[-1]}")
    return "".join(ranges)


@functools.cache
def _run_pattern() -> re.Pattern[str]:
    letter = f"[^\\W_{_UNSPACED}]"
    return re.compile(f"([{_UNSPACED}][{_UNSPACED}{_marks()}]*)|({letter}+(?:[{_marks()}]+{letter}*)*)")


@functools.cache
def _character_pattern() -> re.Pattern[str]:
    return re.compile(f".[{_marks()}]*")


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _comparable(text: str) -> str:
    return _normal(_VARIATION_SELECTOR.sub("", text))


def _runs(text: str) -> list[tuple[str, str]]:
    """Each is a run of an unspaced script and "", or "" and a word."""
    if text.isascii():
        return _ASCII_RUN.findall(text)
    return _run_pattern().findall(_comparable(text))


def _characters(run: str) -> list[str]:
    """Each with its combining marks."""
    return list(run) if run.isalpha() else _character_pattern().findall(run)


def _pairs(characters: list[str]) -> list[str]:
    return list(map(operator.add, characters, characters[1:]))


def _parts(word: str) -> list[str]:
    """The word, and each few of its parts in a row: `parseHTTPReply2` has four parts."""
    if len(word) > _LONGEST_IDENTIFIER or not word.isascii():
        return [word]
    parts = re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", word)
    sizes = range(1, min(len(parts) - 1, _MOST_PARTS_JOINED) + 1)
    return [word, *["".join(parts[at : at + size]) for size in sizes for at in range(len(parts) - size + 1)]]


def _as_terms(words: Iterable[str]) -> str:
    return "".join([f"{crc32(word.casefold().encode()):08x} " for word in words])


class Terms(dict[str, str]):
    """Remembers the terms of each stretch between spaces, since most come again."""

    def __missing__(self, stretch: str) -> str:
        words: list[str] = []
        for unspaced, word in _runs(stretch):
            if word:
                words += _parts(word)
            else:
                characters = _characters(unspaced)
                words += _pairs(characters) + characters
        terms = _as_terms(words)
        if len(stretch) <= _LONGEST_IDENTIFIER:
            if len(self) > _MOST_STRETCHES_REMEMBERED:
                self.clear()
            self[stretch] = terms
        return terms

    def of(self, record: bytes) -> str:
        """Each term with a space after it."""
        said = said_in(record)
        if said is None:
            return ""
        terms = "".join(map(self.__getitem__, said.text.split()))
        if len(terms) > _TERM_LENGTH * _MOST_TERMS_IN_ORDER:
            return " ".join(dict.fromkeys(terms.split())) + " "
        return terms


class Query:
    """Words that a message must all have."""

    def __init__(self, text: str) -> None:
        if type(text) is not str or len(text) > MAX_QUERY:
            raise ArgumentError(f"a search takes a str of at most {MAX_QUERY} characters")
        runs = _runs(text)
        if len(runs) > _MAX_WORDS:
            raise ArgumentError(f"a search takes at most {_MAX_WORDS} words, and got {len(runs)}")
        self._words = [(unspaced or word).casefold() for unspaced, word in runs]
        phrase: list[str] = []
        for unspaced, word in runs:
            phrase += _pairs(_characters(unspaced)) or [unspaced or word]
        self._phrase = _as_terms(phrase)
        self.terms = list(dict.fromkeys(self._phrase.split()))

    def matches(self, terms: str) -> bool:
        return all(term in terms for term in self.terms)

    def score(self, terms: str) -> float:
        """The words in a row beat the words apart. Then more of them, in a shorter message, are better."""
        damping = 0.3 + len(terms) / 400
        counts = map(terms.count, self.terms)
        frequency = sum([count / (count + damping) for count in counts]) / len(self.terms)
        return 1 + frequency if self._phrase in terms else frequency

    def hit(self, session_id: SessionId, seq: int, record: bytes) -> Hit | None:
        """None if the record only has other words with the same terms."""
        said = said_in(record)
        if said is None:
            return None
        folded = _comparable(said.text).casefold()
        if not all(word in folded for word in self._words):
            return None
        return Hit(session_id, seq, said.role, self._snippet(said.text))

    def _snippet(self, original: str) -> str:
        text = _normal(original)
        if len(text) == len(original):
            text = original
        start = max(0, min(self._position_in(text) - _SNIPPET // 4, len(text) - _SNIPPET))
        stop = start + _SNIPPET
        before = "…" if start > 0 else ""
        after = "…" if stop < len(text) else ""
        return before + " ".join(text[start:stop].split()) + after

    def _position_in(self, text: str) -> int:
        """Where the words stand in a row, or else where the longest of them is."""
        in_a_row = r"\W+".join(map(re.escape, self._words))
        longest = re.escape(max(self._words, key=len))
        for pattern in (in_a_row, rf"\b{longest}\b", longest):
            if found := re.search(pattern, text, re.IGNORECASE):
                return found.start()
        return 0


class Hits:
    """Hits in the order that they are added. A session's copy of an inherited message is no second hit."""

    def __init__(self, query: Query) -> None:
        self.found: list[Hit] = []
        self._query = query
        # For each message, its place, and whether the session there had inherited it.
        self._seen: dict[tuple[int, bytes], tuple[int, bool]] = {}

    def add(self, header: Header, seq: int, record: bytes) -> None:
        hit = self._query.hit(header.id, seq, record)
        if hit is None:
            return
        is_inherited = seq < header.inherited_event_count
        place, was_inherited = self._seen.get((seq, record), (None, False))
        if place is None or not (is_inherited or was_inherited):
            self._seen[seq, record] = len(self.found), is_inherited
            self.found.append(hit)
        elif not is_inherited:
            self._seen[seq, record] = place, False
            self.found[place] = hit
