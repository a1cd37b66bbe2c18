"""An agent whose tools come from an MCP server. The model is scripted. It needs the `mcp` package.

Run with no arguments, it starts itself again with --serve, as the server.
"""

import asyncio
import sys

from mcp import Client, StdioServerParameters, types
from mcp.server import MCPServer

import tether_actors as ta
from tether_actors import aio
from tether_actors.agents import Agent, FunctionTool, models

server = MCPServer("arithmetic", log_level="CRITICAL")


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def divide(a: float, b: float) -> float:
    """Divide a by b."""
    return a / b


def as_block(content: types.ContentBlock) -> ta.Block:
    if isinstance(content, types.ImageContent | types.AudioContent):
        return ta.Media(content.mime_type, data=content.data)
    return ta.Text(content.text if isinstance(content, types.TextContent) else content.model_dump_json())


def as_tool(client: Client, offered: types.Tool) -> FunctionTool:
    async def call(**arguments: object) -> ta.ToolResult:
        result = await client.call_tool(offered.name, arguments)
        return ta.ToolResult("", map(as_block, result.content), result.is_error)

    # Believe this hint only of a server that you trust. All other tools wait for approval.
    is_harmless = bool(offered.annotations and offered.annotations.read_only_hint)
    return FunctionTool(
        offered.name,
        offered.input_schema,
        call,
        description=offered.description,
        resumable=is_harmless,
        approval=not is_harmless,
    )


async def main() -> None:
    command = StdioServerParameters(command=sys.executable, args=[__file__, "--serve"])
    async with Client(command) as client:
        tools = [as_tool(client, offered) for offered in (await client.list_tools()).tools]
        model = models.scripted(
            models.call("divide", a=84, b=0),
            models.call("divide", a=84, b=2),
            lambda history: f"It is {history[-1].text}.",
        )
        async with aio.open_host() as host, host.serve(Agent(model, tools=tools)):
            await host.enqueue("sums", ta.Message.user("What is half of 84?"), create=True)
            ending = await host.wait("sums")
    for message in ending.messages():
        if result := message.tool_result:
            print("error:" if result.is_error else "result:", result.text)
    print(ending.answer().text)


if __name__ == "__main__":
    if "--serve" in sys.argv:
        server.run()
    else:
        asyncio.run(main())
