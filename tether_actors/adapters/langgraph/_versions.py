"""Channels' versions. LangGraph compares them as text, so ours are as wide as those of its own savers.

Records hold them without their first zeros.
"""

import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any

_ZEROS = "0" * 22
_STORED = re.compile(r"[0-9]{10}\.[0-9a-f]{12}")


def version_after(current: object) -> str:
    # Two branches reach the same count with other values.
    return f"{int(str(current or 0).split('.')[0]) + 1:032}.{secrets.token_hex(6)}"


def shortened(version: Any) -> Any:
    is_ours = type(version) is str and version.startswith(_ZEROS) and _STORED.fullmatch(version, len(_ZEROS))
    return version[len(_ZEROS) :] if is_ours else version


def widened(version: Any) -> Any:
    return _ZEROS + version if type(version) is str and _STORED.fullmatch(version) else version


def each_version(versions: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    return {channel: change(version) for channel, version in versions.items()}


def with_versions(checkpoint: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    changed = {**checkpoint, "channel_versions": each_version(checkpoint["channel_versions"], change)}
    if "versions_seen" in checkpoint:
        seen = checkpoint["versions_seen"]
        changed["versions_seen"] = {node: each_version(versions, change) for node, versions in seen.items()}
    return changed
