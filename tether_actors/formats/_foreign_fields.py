"""What erasing must know of the fields that frameworks, other programs and providers write.

Nothing here imports a framework.
"""

from tether_actors.formats._packed_values import erased_from_packed
from tether_actors.log.plans.erasing_sources import ForeignFields

_LANGGRAPH_LINKS = {"id", "parent", "ns", "task", "path", "slots", "class", "checkpoint", "new_versions"}
_PYDANTIC_AI_LINKS = {"conversation_id", "head_id", "revision", "scope", "forked_from"}
_CLAUDE_LINKS = {"uuid", "parentUuid", "logicalParentUuid", "leafUuid", "sessionId", "agentId"}

FOREIGN_FIELDS = ForeignFields(
    links=frozenset(_LANGGRAPH_LINKS | _PYDANTIC_AI_LINKS | _CLAUDE_LINKS),
    opaque=frozenset({"$messages", "$message", "$serde", "tether_types"}),
    tags=frozenset({"type", "kind", "part_kind", "role", "state", "status", "outcome", "finish_reason"}),
    users=frozenset({"values", "writes", "metadata", "args", "input", "artifact"}),
    message_tags=frozenset({"type", "kind", "role"}),
    counts=frozenset({"usage", "usage_metadata"}),
    in_packed=erased_from_packed,
    seals=frozenset({"signature", "encrypted_content", "thought_signature", "reasoning_details"}),
    reasoning_seals=frozenset({"data", "id"}),
)
