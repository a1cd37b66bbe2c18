// Reads visits from standard input, plays each to a new client, and prints its messages and its last request.
import { json } from "node:stream/consumers";
import { HttpAgent } from "@ag-ui/client";

async function play(actions) {
  let body, request;
  const fetch = async (url, sent) => {
    request = JSON.parse(sent.body);
    return new Response(body, { headers: { "content-type": "text/event-stream" } });
  };
  const agent = new HttpAgent({ url: "http://127.0.0.1/unused", fetch });
  for (const [number, action] of actions.entries()) {
    if ("typed" in action) {
      agent.addMessage({ id: `typed-${number}`, role: "user", content: action.typed });
    } else {
      body = action.response;
      const approval = { status: "resolved", payload: { approved: true } };
      const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...approval }));
      await agent.runAgent({ resume });
    }
  }
  return { messages: agent.messages, request };
}

const held = [];
for (const visit of await json(process.stdin)) held.push(await play(visit));
console.log(JSON.stringify(held));
