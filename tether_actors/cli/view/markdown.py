"""Markdown as a tree of `[tag, property, *children]`, which the page builds with text nodes."""

import contextlib
import re
import unicodedata
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.tree import SyntaxTreeNode
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String, is_token_subtype
from pygments.util import ClassNotFound

_LONGEST = 50_000
_MARKS = re.compile(r"[`*|]|\]\(|__|~~|^\s*([#>+-]|\d+[.)])", re.MULTILINE)
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_COLOURS = {
    Comment: "comment",
    Keyword: "keyword",
    String: "string",
    Number: "number",
    Name.Function: "function",
}
_FENCED = re.compile(r"(^```.*\n(?:(?!```).*\n)*```$\n?)", re.MULTILINE)


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Chinese and Japanese put no space beside their marks, and `__init__` is a name."""
    start, count = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    is_among_wide = any(unicodedata.east_asian_width(each) in "WF" for each in before + after)
    for delimiter in state.delimiters[count:]:
        if state.src.startswith("__", start):
            delimiter.open = delimiter.close = False
        elif is_among_wide and state.src.startswith("**", start):
            delimiter.open, delimiter.close = bool(after.strip()), bool(before.strip())
    return True


_PARSER.inline.ruler.at("emphasis", _emphasis)


def _coloured(code: str, language: str) -> list[Any]:
    with contextlib.suppress(ClassNotFound):
        parts: list[Any] = []
        for _, kind, text in get_lexer_by_name(language).get_tokens_unprocessed(code):
            colour = next(
                (colour for known, colour in _COLOURS.items() if is_token_subtype(kind, known)), None
            )
            parts.append(["span", colour, text] if colour else text)
        return parts
    return [code]


def _children(node: SyntaxTreeNode) -> list[Any]:
    return [part for child in node.children for part in _parts(child)]


def _parts(node: SyntaxTreeNode) -> list[Any]:
    match node.type:
        case "text" | "softbreak" | "hardbreak":
            return [node.content if node.type == "text" else "\n"]
        case "fence" | "code_block":
            return [["pre", None, *_coloured(node.content, node.info.strip().partition(" ")[0])]]
        case "code_inline":
            return [["code", None, node.content]]
        case "link" | "image":  # A picture would be fetched, so it is a link too.
            address = str(node.attrs.get("href") or node.attrs.get("src") or "")
            return [["a", address, *(_children(node) or [address])]]
        case _ if node.type == "inline" or node.hidden:
            return _children(node)
    return [[node.tag, node.attrs.get("start"), *_children(node)]]


def verbatim_tree_of(text: str) -> list[Any] | None:
    """People do not write Markdown, but for their code. Every character is kept."""
    parts = _FENCED.split(text) if len(text) <= _LONGEST else []
    if len(parts) < 2:
        return None
    return [["pre", None, part] if index % 2 else part for index, part in enumerate(parts)]


def tree_of(text: str) -> list[Any] | None:
    """None if the text is best shown as it is."""
    if len(text) > _LONGEST or not _MARKS.search(text):
        return None
    try:
        return _children(SyntaxTreeNode(_PARSER.parse(text)))
    except RecursionError:
        return None
