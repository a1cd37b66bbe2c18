"""The page, as one document. Its policy lets only its own style and script run."""

import base64
import hashlib
import string
from importlib import resources

from tether_actors.cli import terminal

_SCRIPTS = (
    "common",
    "run",
    "scale",
    "timeline",
    "content",
    "calls",
    "rows",
    "conversation",
    "finder",
    "server",
    "console",
    "totals",
    "page",
)
_STYLES = "page", "timeline", "conversation"


def _source(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def page(updates: object, *, control: bool = False) -> bytes:
    """With no updates, it asks its server for them."""
    style = "\n".join([_source(f"{name}.css") for name in _STYLES])
    script = "\n".join([_source(f"{name}.js") for name in _SCRIPTS])
    # Without a "<", nothing in the data can end its element or begin a comment.
    data = terminal.inert_json(terminal.json_bytes(updates)).decode().replace("<", "\\u003c")
    hashes = {"style_hash": _hash(style), "script_hash": _hash(script)}
    connect = "self" if updates is None else "none"
    template = string.Template(_source("page.html"))
    access = "control" if control else "read"
    parts = {"style": style, "script": script, "data": data, "connect": connect, "access": access}
    return template.substitute(hashes | parts).encode()
