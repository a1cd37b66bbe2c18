"""What erasing must know of the fields that frameworks, other programs and providers write.

Only names stand here, so a text is erased alike whether or not its framework is installed.
"""

from tether_actors.log.plans.erasing_sources import ForeignFields

_LANGGRAPH_LINKS = {"id", "parent", "ns", "task", "path", "slots", "class", "checkpoint", "new_versions"}
_PYDANTIC_AI_LINKS = {"conversation_id", "head_id", "revision", "scope", "forked_from"}
_CLAUDE_LINKS = {"uuid", "parentUuid", "logicalParentUuid", "leafUuid", "sessionId", "agentId"}

FOREIGN_FIELDS = ForeignFields(
    links=frozenset(_LANGGRAPH_LINKS | _PYDANTIC_AI_LINKS | _CLAUDE_LINKS),
    opaque=frozenset({"$messages", "$message", "$serde", "tether_types", "usage", "usage_metadata"}),
    tags=frozenset({"type", "kind", "part_kind", "role", "state", "status", "outcome", "finish_reason"}),
    seals=frozenset({"signature", "encrypted_content", "thought_signature", "reasoning_details"}),
    reasoning_seals=frozenset({"data", "id"}),
)
