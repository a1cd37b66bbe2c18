"""One turn of a framework's agent: its steps, its calls, and where it goes on from."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypeAlias

import attrs
import pydantic_core

import tether_actors as ta
from tether_actors.adapters._durable import failing
from tether_actors.adapters._durable.history import (
    Dialect,
    History,
    Item,
    Result,
    Then,
    checkpoint_of,
    record,
    result_at,
)
from tether_actors.formats._providers.reading import Stop
from tether_actors.log.fold.calls import pair_calls
from tether_actors.log.values.sources import from_text, to_text

# It is given an `aio.Session`, which has the members of a `ta.Session`.
Served: TypeAlias = Callable[[Any], Awaitable[None]]
ForSession: TypeAlias = Callable[[Any], object]

NO_KEY = "this call is in no log, so it has no key: call_key is for the tools of an agent that durable serves"


class StartAgain(Exception):
    """The framework is about to ask the model, and its history is not the log's."""


class BrokenReplyError(ConnectionError):
    """As a lost connection is, it is tried again."""

    def __init__(self) -> None:
        super().__init__("the model's reply ended before it was whole")


def served(
    dialect: Dialect[Item],
    drive: Callable[["Run[Item]", Any], Awaitable[None]],
    dependencies: ForSession | None,
    resumable: Collection[str],
) -> Served:
    """`drive(run, dependencies)` runs the framework once, from `run.history`."""
    if isinstance(resumable, str) or not all(isinstance(name, str) for name in resumable):
        raise ta.ArgumentError(f"resumable must be a list of tools' names, got {resumable!r:.80}")
    if dependencies is not None and not callable(dependencies):
        raise ta.ArgumentError("give a function of the session, since each worker makes its own dependencies")

    async def agent(session: Any) -> None:
        if isinstance(session, ta.Session):
            raise ta.GiveUp("this framework needs asyncio: serve it from tether_actors.aio.open_host")
        made = None if dependencies is None else dependencies(session)
        if inspect.isawaitable(made):
            made = await made
        async with session.turn() as turn:
            run = Run(session, turn, dialect, frozenset(resumable))
            await run.to_its_end(lambda: drive(run, made))

    return agent


def _has_ended_since(snapshot: ta.Snapshot, checkpoint: ta.Entry) -> bool:
    """A reply that would be taken for the answer must be accepted first, even after a Stop."""
    is_the_answer = not checkpoint.message.tool_calls and checkpoint.message.role == "assistant"
    is_unchecked = is_the_answer and snapshot.entries()[-1].seq == checkpoint.seq
    for event in snapshot.events_between(checkpoint.seq):
        if event.is_a(ta.events.TURN_END) and event.read(ta.events.TURN_END).reason == "completed":
            return True
        if not is_unchecked and (event.is_a(ta.events.REST) or failing.is_failure_note(event)):
            return True
    return False


def says(reply: ta.Message, output: object) -> bool:
    if isinstance(output, str):
        return reply.text == output
    with contextlib.suppress(ValueError):
        return bool(pydantic_core.from_json(reply.text) == pydantic_core.from_json(_as_text(output)))
    return False


def _as_text(output: object) -> str:
    if isinstance(output, str):
        return output
    return pydantic_core.to_json(output, bytes_mode="base64", serialize_unknown=True).decode()


class Run(Generic[Item]):
    """The framework either starts at a request, or `is_resuming` a stored reply.

    Then it deals with that reply again, and the calls that have a result get it from `results`.
    """

    history: History[Item]
    is_resuming: bool

    def __init__(
        self, session: ta.Session, turn: ta.Turn, dialect: Dialect[Item], resumable: Collection[str]
    ) -> None:
        self.session = session
        # The framework's counters, as JSON. They are stored with each checkpoint.
        self.state: dict[str, Any] = {}
        # The calls of the last reply, by id: as they stood when the framework got it.
        self.calls: dict[str, ta.PendingCall] = {}
        self.results: dict[str, Result[Item]] = {}
        self.is_waiting = False
        # For the commit that notes a failure: input to hide, and events to add.
        self.blocked: list[int] = []
        self.last_words: list[ta.Draft[Any]] = []
        self._turn = turn
        self._dialect = dialect
        self._resumable = resumable
        self._step: ta.Step | None = None
        self._step_scope = contextlib.AsyncExitStack()
        self._tools: dict[str, ta.Tool] = {}
        self._reply = ta.Entry(-1, ta.Message.assistant())
        self._is_asking = self._is_aside = self._is_over = False
        self._unaccepted: int | None = None
        self._stop: Stop | None = None
        self._inputs_seen = 0
        self._edits_seen = -1

    async def to_its_end(self, drive: Callable[[], Awaitable[None]]) -> None:
        if not self._turn.calls:
            failing.refuse_if_failed(await self.session.snapshot())
        async with self._step_scope:
            try:
                await self._go_on(drive)
            except Exception as error:
                has_cut_a_call = any(tool.call.name not in self._resumable for tool in self._tools.values())
                if not failing.is_final(error, has_cut_a_call=has_cut_a_call):
                    raise
                reason = failing.reason_for(error)
                await self.session.transact(
                    lambda now: (
                        self.last_words + failing.plan_failure(now, reason, self.blocked, self._unaccepted)
                    )
                )
                raise ta.GiveUp(reason) from error
            finally:
                await self._leave_tools()

    async def _go_on(self, drive: Callable[[], Awaitable[None]]) -> None:
        snapshot = await self.session.snapshot()
        last = next(
            (each for each in reversed(snapshot.entries()) if self._checkpoint_of(each.message)), None
        )
        then: Then = "end"
        if last is not None and not _has_ended_since(snapshot, last):
            then = self._checkpoint_of(last.message)["then"]
        to_resume = [last.seq] if last is not None and then == "act" else []
        for seq in sorted({call.seq for call in self._turn.calls}.difference(to_resume)):
            await self._resume(seq, is_aside=True)
            await self._asks_again(drive)
            self.state, self._is_over = {}, False
        must_ask = then == "ask"
        if last is not None and then != "end":
            self.state = from_text(self._checkpoint_of(last.message)["state"])
        for seq in to_resume:
            await self._resume(seq, is_aside=False)
            must_ask = await self._asks_again(drive)
        while not self._is_over and (must_ask or await self._turn.needs_step()):
            step = await self._open_step()
            self._start_from(step.snapshot, step.snapshot.entries(), is_resuming=False)
            must_ask = await self._asks_again(drive)

    def _checkpoint_of(self, message: ta.Message) -> Mapping[str, Any]:
        return checkpoint_of(self._dialect, message)

    async def _asks_again(self, drive: Callable[[], Awaitable[None]]) -> bool:
        try:
            await drive()
        except StartAgain:
            return True
        return False

    def _start_from(self, snapshot: ta.Snapshot, entries: list[ta.Entry], *, is_resuming: bool) -> None:
        self.history = History(self._dialect)
        self.history.read(snapshot, entries)
        self.is_resuming, self.is_waiting, self._is_aside = is_resuming, False, False
        self._inputs_seen = len(self.history.inputs)
        self._edits_seen = snapshot.surface.content_generation

    async def _resume(self, seq: int, *, is_aside: bool) -> None:
        """A reply `is_aside` if the conversation has gone on without the results of its calls."""
        snapshot = await self.session.snapshot()
        entries = snapshot.entries()
        length = 1 + [entry.seq for entry in entries].index(seq)
        self._start_from(snapshot, entries[:length], is_resuming=True)
        self._is_aside = is_aside
        self._take_reply(snapshot, entries[length - 1])
        self.state = from_text(self._checkpoint_of(self._reply.message).get("state", "{}"))
        answered, _ = pair_calls(entries[length - 1 :])
        for entry in entries[length:]:
            call = answered.get(entry.seq)
            if call is not None and call.seq == seq:
                self.results[call.id] = result_at(self._dialect, snapshot, entry, call.call)
                self.state |= from_text(self.results[call.id].state)

    def _take_reply(self, snapshot: ta.Snapshot, reply: ta.Entry) -> None:
        self._reply, self.results = reply, {}
        self._unaccepted = None if reply.message.tool_calls else reply.seq
        self.calls = {call.id: call for call in snapshot.pending_calls if call.seq == reply.seq}

    def _catch_up(self, snapshot: ta.Snapshot) -> bool:
        """Whether the framework has all that the log has, now that `history` does."""
        if self._is_aside or snapshot.surface.content_generation != self._edits_seen:
            return False
        self.history.read(snapshot, snapshot.entries()[self.history.length :])
        return len(self.history.inputs) == self._inputs_seen

    async def _open_step(self) -> ta.Step:
        if self._step is None or not self._is_asking:
            await self._step_scope.aclose()
            self._step = await self._step_scope.enter_async_context(self._turn.step())
            self._is_asking = True
        return self._step

    async def before_request(self) -> ta.Snapshot:
        """Open a step, which takes in the inbox."""
        step = await self._open_step()
        if not self._catch_up(step.snapshot):
            raise StartAgain
        return step.snapshot

    async def stream(self, *chunks: ta.events.Chunk) -> None:
        if self._step is not None and self._is_asking and chunks:
            await self._step.stream(*chunks)

    def note_stop(self, stop: Stop | None) -> None:
        """Why the model did not finish the reply that has just come, or None if it did."""
        if stop == "failed":
            raise BrokenReplyError
        self._stop = stop

    async def reply(
        self, message: ta.Message, own: list[Item], real: Sequence[Item], then: Then, **spent: Any
    ) -> None:
        """`own` is the framework's record of the reply, and `real` its whole history with that."""
        assert self._step is not None
        ids = [call.id for call in message.tool_calls]
        if len(set(ids)) < len(ids):
            raise ta.GiveUp("the model gave two calls the same id, so their results cannot be told apart")
        if not message.content:  # It would be invisible, and its checkpoint with it.
            message = ta.Message.assistant("")
        stop, self._stop = self._stop, None
        if stop is not None:
            if ids:  # The same request would most likely end the same way.
                cause = "ran out of tokens" if stop == "length" else "was stopped by a filter"
                raise ta.GiveUp(f"the model {cause} while it made tool calls, so none of them was run")
            message = attrs.evolve(message, extra={**message.extra, "stop": stop})
        (stamped,) = self._stamped([message], real, own, then)
        self._is_asking = self.is_resuming = False
        event = await self._step.reply(stamped, **spent)
        snapshot = await self.session.snapshot()
        self._take_reply(snapshot, ta.Entry(event.seq, stamped))
        if then != "act":
            self._unaccepted = None
        self._notice_intruders(snapshot, event)

    def _stamped(
        self, messages: list[ta.Message], real: Sequence[Item], own: list[Item] | None, then: Then
    ) -> list[ta.Message]:
        self._inputs_seen = 0
        return self.history.write(messages, real, own, then=then, state=to_text(self.state))

    def _notice_intruders(self, snapshot: ta.Snapshot, last_written: ta.Event) -> None:
        """A message that somebody added just before ours counts as an edit."""
        seqs = [entry.seq for entry in snapshot.entries()[self.history.length - 1 :]]
        if seqs[:1] != [last_written.seq]:
            self._edits_seen = -1

    async def begin(self, id: str, *, is_harmless: bool = False) -> ta.Tool:
        call = self.calls[id]
        resumable = is_harmless or call.name in self._resumable
        if call.state == "started" and not resumable:
            raise ta.GiveUp(f"a call of {call.name!r} was cut short, and that tool is no longer resumable")
        scope = (self._step or self.session).tool(call, resumable=resumable)
        self._tools[id] = await scope.__aenter__()
        return self._tools[id]

    async def finish(
        self, result: ta.Message, own: list[Item] | None = None, state: Mapping[str, Any] | None = None
    ) -> None:
        """`state` is what the tool has changed of the framework's counters."""
        said, meta = result.tool_result, dict[str, Any]()
        assert said is not None
        if own is not None:
            meta["own"] = record(self._dialect, own, [result])
        if state:
            meta["state"] = to_text(state)
        tool = self._tools[said.call_id]
        await tool.result(
            *said.content, is_error=said.is_error, meta={self._dialect.key: meta} if meta else {}
        )
        await self._tools.pop(said.call_id).__aexit__(None, None, None)

    async def set_aside(self, id: str, leave: Callable[[ta.Tool], Awaitable[object]]) -> None:
        """`leave` parks the call or delegates it, which leaves its scope by an exception."""
        tool = self._tools.get(id) or await self.begin(id, is_harmless=True)
        try:
            await leave(tool)
        except (Exception, asyncio.CancelledError):
            raise
        except BaseException as leaving:
            if not await self._tools.pop(id).__aexit__(type(leaving), leaving, None):
                raise

    async def ask_for_approval(self, id: str) -> None:
        if await self._is_yet_to_wait(id):
            await (self._step or self.session).park(self.calls[id])

    async def wait_for_answer(self, id: str) -> None:
        if await self._is_yet_to_wait(id):
            await self.set_aside(id, lambda tool: tool.park())

    async def delegate(self, id: str, task: str, metadata: Mapping[str, Any]) -> None:
        if await self._is_yet_to_wait(id):
            await self.set_aside(id, lambda tool: tool.delegate(ta.Message.user(task), metadata=metadata))

    async def _is_yet_to_wait(self, id: str) -> bool:
        self.is_waiting = True
        pending = (await self.session.snapshot()).pending_calls
        return any(call.key == self.calls[id].key and call.state != "parked" for call in pending)

    def is_cleared(self, id: str) -> bool:
        """Whether a call that needs approval can go on: it has that, or it has a result."""
        return id in self.results or self.calls[id].is_approved

    async def _leave_tools(self) -> None:
        """As if they were cancelled, so that a resumable call stays pending."""
        while self._tools:
            _, tool = self._tools.popitem()
            await tool.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)

    async def _unanswered(self, made: list[ta.Message]) -> tuple[list[ta.Message], bool]:
        """Those of the framework's messages that the log lacks, and whether a checkpoint can follow."""
        snapshot, self._unaccepted = await self.session.snapshot(), None
        pending = {
            call.id
            for call in snapshot.pending_calls
            if call.seq == self._reply.seq
            and not (self.is_waiting and (call.state == "parked" or call.is_cleared_to_start))
        }
        new = [each for each in made if each.tool_result is None or each.tool_result.call_id in pending]
        return new, self._catch_up(snapshot) and not self.is_waiting

    async def _add(self, messages: list[ta.Message]) -> None:
        if messages:
            events = await self.session.add(*messages)
            if self._checkpoint_of(messages[-1]):
                self._notice_intruders(await self.session.snapshot(), events[-1])
        await self._leave_tools()

    async def settle(self, made: list[ta.Message], real: Sequence[Item]) -> bool:
        """Store what the framework has said to the reply by itself. Gives whether it may ask the model."""
        new, is_level = await self._unanswered(made)
        await self._add(self._stamped(new, real, None, "ask") if new and is_level else new)
        if self.is_waiting:
            self._turn.reason = None if self.history.inputs else "parked"
            self._is_over = not self.history.inputs
        return not (self.is_waiting or self._is_aside)

    async def answer(self, output: object, made: list[ta.Message], real: Sequence[Item]) -> None:
        """End the run. Unless the last reply says just that, the output gets a message of its own."""
        if self.is_waiting:
            await self.settle(made, real)
            return
        new, is_level = await self._unanswered(made)
        has_said_it = not self._reply.message.tool_calls and says(self._reply.message, output)
        self._is_over = not self.history.inputs
        self.state, self._turn.reason = {}, None
        if self._is_over and not self._is_aside and not has_said_it:
            new.append(ta.Message.assistant(ta.sanitize(_as_text(output)), extra={"is_output": True}))
            new = self._stamped(new, real, None, "end") if is_level else new
        await self._add(new)
