"""Each library behind one small interface, used as its own documentation says.

A `place` is None for memory, a path for SQLite, or a PostgreSQL URL. `said` is `(role, text)`.
"""

import asyncio
import sqlite3
import uuid
from contextlib import AsyncExitStack, closing
from types import MappingProxyType
from typing import Annotated, TypedDict

import trio

import tether_actors as ta

FULL = 2


def is_postgres(place):
    return str(place).startswith("postgres")


def check_durable(journal_mode, synchronous):
    assert (journal_mode, synchronous) == ("wal", FULL), "a peer is not at our durability"


def check_connection(connection):
    check_durable(
        *(connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous"))
    )


class Contender(AsyncExitStack):
    holds_history = has_postgres = False
    packages = ()

    def __init__(self, place):
        super().__init__()
        self.place = place

    async def __aenter__(self):
        await self.connect()
        return self

    @staticmethod
    def run(main):
        return asyncio.run(main())

    @staticmethod
    async def together(work, items):
        await asyncio.gather(*map(work, items))

    async def append(self, session, said):
        await self.extend(session, [said])

    async def set_aside(self, session):
        """What comes between two web requests."""

    async def request(self, session, name, said):
        await self.append(session, said)
        return await self.load(name)

    async def fork_point(self, session):
        return session


class Tether(Contender):
    holds_history = has_postgres = True
    packages = ("tether-actors", "trio", "orjson", "cattrs", "psycopg")
    run = staticmethod(trio.run)

    @staticmethod
    async def together(work, items):
        async with trio.open_nursery() as nursery:
            for item in items:
                nursery.start_soon(work, item)

    async def connect(self):
        self.host = await self.enter_async_context(ta.open_host(self.place))

    async def create(self, name):
        return await self.host.create(name=name)

    async def append(self, session, said):
        await session.add(ta.Message(*said))

    async def extend(self, session, all_said):
        await session.add(*[ta.Message(*said) for said in all_said])

    async def held(self, session):
        return await session.messages()

    async def load(self, name):
        return await (await self.host.open(name)).messages()

    async def set_aside(self, session):
        await session.aclose()

    async def request(self, session, name, said):
        async with await self.host.open(name) as session:
            await self.append(session, said)
            return await session.messages()

    async def fork(self, session):
        await session.fork()


class OpenAIAgents(Contender):
    packages = ("openai-agents",)

    async def connect(self):
        from agents import SQLiteSession

        self.session_class = SQLiteSession

    async def create(self, name):
        session = self.enter_context(closing(self.session_class(name, self.place or ":memory:")))
        if self.place:
            check_connection(session._get_connection())
        return session

    async def extend(self, session, all_said):
        await session.add_items([{"role": role, "content": text} for role, text in all_said])

    async def load(self, name):
        return await (await self.create(name)).get_items()

    async def request(self, session, name, said):
        items = await session.get_items()
        await self.append(session, said)
        return [*items, said]

    async def fork(self, session):
        await (await self.create("fork")).add_items(await session.get_items())


class TetherForAgents(OpenAIAgents):
    """Our adapter, driven exactly as `SQLiteSession` is."""

    packages = ()
    options = MappingProxyType({})

    async def connect(self):
        from tether_actors import aio
        from tether_actors.aio.openai_agents import TetherSession

        self.session_class = TetherSession
        self.host = await self.enter_async_context(aio.open_host(self.place))

    async def create(self, name):
        return self.session_class(self.host, name, **self.options)


class TetherForAgentsUnheld(TetherForAgents):
    """It claims and releases the session for each write, as it does when writes are far apart."""

    options = MappingProxyType({"hold": 0})


class EventSourcing(Contender):
    """It is synchronous, so it blocks the event loop and pays for no thread."""

    holds_history = has_postgres = True
    packages = ("eventsourcing",)

    async def connect(self):
        from eventsourcing.application import Application
        from psycopg.conninfo import conninfo_to_dict

        from tests.benchmarks.aggregate import Conversation

        settings = {}
        if is_postgres(self.place):
            given = {"password": "none", **conninfo_to_dict(self.place)}
            settings = {
                f"POSTGRES_{key.upper()}": given[key]
                for key in ("dbname", "host", "port", "user", "password")
            }
            settings["PERSISTENCE_MODULE"] = "eventsourcing.postgres"
        elif self.place:
            settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": self.place}
        self.conversation_class = Conversation
        self.application = self.enter_context(closing(Application(env=settings)))
        if "SQLITE_DBNAME" in settings:
            with self.application.recorder.datastore.transaction(commit=False) as cursor:
                check_connection(cursor.sqlite_cursor)

    async def create(self, name):
        conversation = self.conversation_class(name)
        self.application.save(conversation)
        return conversation

    async def extend(self, session, all_said):
        for said in all_said:
            session.hear(*said)
        self.application.save(session)

    async def held(self, session):
        return session.history.copy()

    async def load(self, name):
        return self.application.repository.get(self.conversation_class.create_id(name)).history

    async def fork(self, session):
        await self.extend(
            self.conversation_class("fork"), [(m["role"], m["content"]) for m in session.history]
        )


class PydanticAI(Contender):
    """On SQLite it is given one WAL connection, the quicker of its two modes."""

    holds_history = True
    packages = ("pydantic-ai-slim", "pydantic-ai-harness")

    async def connect(self):
        from pydantic_ai import conversation, conversation_store, messages
        from pydantic_ai_harness.conversation_store import SqliteConversationStore

        self.messages, self.conversation_class = messages, conversation.Conversation
        if self.place is None:
            self.store = conversation_store.InMemoryConversationStore()
            return
        connection = sqlite3.connect(self.place, isolation_level=None, check_same_thread=False)
        self.enter_context(closing(connection)).execute("PRAGMA journal_mode=WAL")
        check_connection(connection)
        self.store = SqliteConversationStore(connection=connection)

    async def create(self, name):
        return self.conversation_class(conversation_id=name)

    async def extend(self, session, all_said):
        kinds = self.messages
        for role, text in all_said:
            session.messages.append(
                kinds.ModelRequest(parts=[kinds.UserPromptPart(text)])
                if role == "user"
                else kinds.ModelResponse(parts=[kinds.TextPart(text)])
            )
        await self.store.save(session)

    async def held(self, session):
        return session.messages.copy()

    async def load(self, name):
        return (await self.store.load(name)).messages

    async def fork(self, session):
        await self.store.fork(session.conversation_id)


class LangGraph(Contender):
    """With `DeltaChannel`, which stores each change rather than the whole history."""

    has_postgres = True
    packages = ("langgraph", "langgraph-checkpoint-sqlite", "langgraph-checkpoint-postgres")

    async def saver(self):
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        if self.place is None:
            return InMemorySaver()
        kind = AsyncPostgresSaver if is_postgres(self.place) else AsyncSqliteSaver
        saver = await self.enter_async_context(kind.from_conn_string(self.place))
        await saver.setup()
        if kind is AsyncSqliteSaver:
            (row,) = await saver.conn.execute_fetchall(
                "SELECT * FROM pragma_journal_mode, pragma_synchronous"
            )
            check_durable(*row)
        return saver

    async def connect(self):
        from langchain_core.messages import AIMessage, HumanMessage
        from langgraph.channels import DeltaChannel
        from langgraph.graph import START, StateGraph
        from langgraph.graph.message import _messages_delta_reducer

        class State(TypedDict):
            messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

        self.kinds = {"user": HumanMessage, "assistant": AIMessage}
        graph = StateGraph(State).add_node("model", lambda state: {}).add_edge(START, "model")
        self.graph = graph.compile(checkpointer=await self.saver())

    async def create(self, name):
        return {"configurable": {"thread_id": name}}

    async def extend(self, session, all_said):
        messages = [self.kinds[role](text, id=uuid.uuid4().hex) for role, text in all_said]
        return await self.graph.aupdate_state(session, {"messages": messages}, as_node="model")

    async def load(self, name):
        return (await self.graph.aget_state(await self.create(name))).values["messages"]

    async def request(self, session, name, said):
        message = self.kinds[said[0]](said[1], id=uuid.uuid4().hex)
        return (await self.graph.ainvoke({"messages": [message]}, session, durability="exit"))["messages"]

    async def fork_point(self, session):
        earlier = await self.extend(session, [("user", "the fork starts here")])
        await self.append(session, ("assistant", "the original goes on"))
        return earlier

    async def fork(self, earlier):
        await self.append(earlier, ("assistant", "the fork goes on"))


CONTENDERS = {
    "tether_actors": Tether,
    "TetherSession": TetherForAgents,
    "TetherSession(hold=0)": TetherForAgentsUnheld,
    "openai-agents": OpenAIAgents,
    "eventsourcing": EventSourcing,
    "pydantic-ai": PydanticAI,
    "LangGraph": LangGraph,
}
US = "tether_actors"
ADAPTERS = ("TetherSession", "TetherSession(hold=0)")
