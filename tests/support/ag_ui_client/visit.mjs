// Reads visits from standard input, plays each to a new client, and prints the messages that each ends with.
import { json } from "node:stream/consumers";
import { HttpAgent } from "@ag-ui/client";

async function play(actions) {
  let body;
  const fetch = async () => new Response(body, { headers: { "content-type": "text/event-stream" } });
  const agent = new HttpAgent({ url: "http://127.0.0.1/unused", fetch });
  for (const [number, action] of actions.entries()) {
    if ("typed" in action) {
      agent.addMessage({ id: `typed-${number}`, role: "user", content: action.typed });
    } else {
      body = action.response;
      const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved" }));
      await agent.runAgent({ resume });
    }
  }
  return agent.messages;
}

const held = [];
for (const visit of await json(process.stdin)) held.push(await play(visit));
console.log(JSON.stringify(held));
