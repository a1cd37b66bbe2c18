"""One scripted agent on each framework. A turn is a question, a call, its result and an answer.

As a program it takes the arguments of `main`, and prints each question once its turn is saved.
"""

import asyncio
import sys
import uuid

ASKED, ANSWERED = 10, 5


def forecast(question):
    return f"the forecast for {question} is sunshine all week"


def answer(question):
    return f"Take a hat with you, says the answer to {question}"


def langgraph_agent(saver, reducer=None):
    from typing import Annotated, TypedDict

    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.graph import END, START, StateGraph, add_messages

    def model(state):
        last = state["messages"][-1]
        common = {
            "id": f"after-{last.id}",
            "response_metadata": {"model_name": "scripted"},
            "usage_metadata": {"input_tokens": ASKED, "output_tokens": ANSWERED, "total_tokens": 15},
        }
        if isinstance(last, ToolMessage):
            return {"messages": [AIMessage(answer(last.artifact), **common)]}
        call = {"id": f"call-{last.id}", "name": "weather", "args": {"city": last.content}}
        return {"messages": [AIMessage("", tool_calls=[call], **common)]}

    def tools(state):
        (call,) = state["messages"][-1].tool_calls
        city = call["args"]["city"]
        return {
            "messages": [
                ToolMessage(forecast(city), tool_call_id=call["id"], id=f"r{call['id']}", artifact=city)
            ]
        }

    graph = StateGraph(TypedDict("State", {"messages": Annotated[list, reducer or add_messages]}))
    graph.add_node(model).add_node(tools).add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", lambda state: "tools" if state["messages"][-1].tool_calls else END)
    return graph.compile(checkpointer=saver)


async def langgraph(place, conversation, question):
    from langchain_core.messages import HumanMessage

    from tether_actors.adapters.langgraph import TetherSaver

    asked = {"messages": [HumanMessage(question, id=uuid.uuid4().hex)]}
    state = await langgraph_agent(TetherSaver(place)).ainvoke(
        asked, {"configurable": {"thread_id": conversation}}
    )
    return [message.content for message in state["messages"] if message.type == "human"]


def pydantic_agent():
    from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def script(messages, info):
        last, usage = messages[-1].parts[-1], RequestUsage(input_tokens=ASKED, output_tokens=ANSWERED)
        if last.part_kind == "tool-return":
            return ModelResponse([TextPart(answer(messages[-2].parts[0].args["city"]))], usage=usage)
        return ModelResponse([ToolCallPart("weather", {"city": last.content})], usage=usage)

    async def weather(city: str) -> str:
        return forecast(city)

    return Agent(FunctionModel(script, model_name="scripted"), tools=[weather])


async def pydantic_turn(agent, store, conversation, question):
    before = await store.load(conversation)
    where = {"conversation": before} if before else {"conversation_id": conversation}
    await store.save(result := await agent.run(question, **where))
    return result


async def pydantic_ai(place, conversation, question):
    from tether_actors.adapters.pydantic_ai import TetherConversationStore

    result = await pydantic_turn(pydantic_agent(), TetherConversationStore(place), conversation, question)
    return [
        part.content for m in result.all_messages() for part in m.parts if part.part_kind == "user-prompt"
    ]


def claude_entries(question, parent):
    """The lines that Claude Code writes for such a turn."""
    call, usage = uuid.uuid4().hex, {"input_tokens": ASKED, "output_tokens": ANSWERED}
    entries = []
    for role, content in [
        ("user", question),
        ("assistant", [{"type": "tool_use", "id": call, "name": "weather", "input": {"city": question}}]),
        ("user", [{"type": "tool_result", "tool_use_id": call, "content": forecast(question)}]),
        ("assistant", [{"type": "text", "text": answer(question)}]),
    ]:
        reply = {"id": uuid.uuid4().hex, "model": "scripted", "usage": usage} if role == "assistant" else {}
        message = {"role": role, "content": content, **reply}
        entries.append({"type": role, "parentUuid": parent, "uuid": str(uuid.uuid4()), "message": message})
        parent = entries[-1]["uuid"]
    return entries


async def claude(place, conversation, question):
    from tether_actors.adapters.claude_agent_sdk import TetherSessionStore

    store, key = TetherSessionStore(place), {"project_key": "p", "session_id": conversation}
    earlier = await store.load(key) or []
    await store.append(key, new := claude_entries(question, earlier[-1]["uuid"] if earlier else None))
    return [text for entry in earlier + new if type(text := entry["message"]["content"]) is str]


async def openai_agents(place, conversation, question):
    from tether_actors.aio.openai_agents import TetherSession

    session, call = TetherSession(place, conversation), uuid.uuid4().hex
    await session.add_items(
        [
            {"role": "user", "content": question},
            {"type": "function_call", "call_id": call, "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": call, "output": forecast(question)},
            {"role": "assistant", "content": answer(question)},
        ]
    )
    return [item["content"] for item in await session.get_items() if item.get("role") == "user"]


# Each takes a turn, and gives all the questions that the framework then has. Beside it, our name for "chat".
FRAMEWORKS = {
    "langgraph": (langgraph, "langgraph/chat"),
    "pydantic_ai": (pydantic_ai, "pydantic-ai/chat"),
    "claude": (claude, "claude/p/chat"),
    "openai_agents": (openai_agents, "chat"),
}


async def main(framework, place, conversation, prefix, count):
    for number in range(int(count)):
        await FRAMEWORKS[framework][0](place, conversation, f"{prefix}{number}")
        print(f"{prefix}{number}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
