"""AI agents' conversations as append-only logs, each served by a trio actor."""

from tether_actors import events
from tether_actors.crossing.background import BackgroundHost
from tether_actors.errors import (
    ArgumentError,
    CatalogError,
    CompactionConflictError,
    CorruptSessionError,
    DelegationDepthError,
    DuplicateTurnError,
    EventError,
    FormatError,
    GiveUp,
    HasDescendantsError,
    KeyConflictError,
    MissedEventsError,
    OutcomeUnknownError,
    PayloadError,
    ProjectionError,
    ReentrantAppendError,
    RetryLater,
    RunFailedError,
    SeedError,
    SessionBusyError,
    SessionExistsError,
    SessionLostError,
    SessionNotFoundError,
    StoreError,
    SurfaceError,
    TetherError,
    ToolCallError,
    TurnError,
    UnknownEventTypeError,
    UnsupportedFormatError,
)
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.catalog import Catalog, Registration
from tether_actors.log.fold.reducer import Reducer
from tether_actors.log.fold.snapshot import Entry, Snapshot, Surface, Timer
from tether_actors.log.fold.stats import Stats
from tether_actors.log.log import Log, derive_messages, fold_surface
from tether_actors.log.plans.repair import plan_repair
from tether_actors.log.values.budget import Budget, Spent
from tether_actors.log.values.event import Draft, Event, Replace
from tether_actors.log.values.event_type import EventType, MessageProjection
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.words import Hit
from tether_actors.runtime.common.closed import HostClosedError, SessionClosedError
from tether_actors.runtime.common.reports import ErrorReport
from tether_actors.runtime.host.host import Host, HostStatistics
from tether_actors.runtime.host.lifetime import open_host
from tether_actors.runtime.host.session import Session, SessionStatistics
from tether_actors.runtime.reading.feeds import Feed
from tether_actors.runtime.reading.reducing import RollUp
from tether_actors.runtime.scopes.step import Step
from tether_actors.runtime.scopes.tool import Tool
from tether_actors.runtime.scopes.turn import Turn
from tether_actors.stores.protocol import Store
from tether_actors.stores.values import SessionInfo

__all__ = [
    "ArgumentError",
    "BackgroundHost",
    "Block",
    "Budget",
    "Catalog",
    "CatalogError",
    "CompactionConflictError",
    "CorruptSessionError",
    "DelegationDepthError",
    "Draft",
    "DuplicateTurnError",
    "Entry",
    "ErrorReport",
    "Event",
    "EventError",
    "EventType",
    "Feed",
    "FormatError",
    "GiveUp",
    "HasDescendantsError",
    "Header",
    "Hit",
    "Host",
    "HostClosedError",
    "HostStatistics",
    "KeyConflictError",
    "Log",
    "Media",
    "Message",
    "MessageProjection",
    "MissedEventsError",
    "Opaque",
    "OutcomeUnknownError",
    "PayloadError",
    "PendingCall",
    "ProjectionError",
    "Reasoning",
    "Reducer",
    "ReentrantAppendError",
    "Registration",
    "Replace",
    "RetryLater",
    "RollUp",
    "RunFailedError",
    "SeedError",
    "Session",
    "SessionBusyError",
    "SessionClosedError",
    "SessionExistsError",
    "SessionId",
    "SessionInfo",
    "SessionLostError",
    "SessionNotFoundError",
    "SessionStatistics",
    "Snapshot",
    "Spent",
    "Stats",
    "Step",
    "Store",
    "StoreError",
    "Surface",
    "SurfaceError",
    "TetherError",
    "Text",
    "Timer",
    "Tool",
    "ToolCall",
    "ToolCallError",
    "ToolResult",
    "Turn",
    "TurnError",
    "UnknownEventTypeError",
    "UnsupportedFormatError",
    "Usage",
    "derive_messages",
    "events",
    "fold_surface",
    "open_host",
    "plan_repair",
    "sanitize",
]
