// What a served page asks its server.

const RECONNECT_MS = 500;

async function answerTo(request) {
  const response = await request.catch(() => Promise.reject(new Error("The server cannot be reached.")));
  const text = await response.text();
  if (response.ok) return JSON.parse(text);
  const error = new Error(text.startsWith("{") ? JSON.parse(text).error : text);
  throw Object.assign(error, { status: response.status });
}

const ask = (route, parameters, signal) => answerTo(fetch(`${route}?${new URLSearchParams(parameters)}`, { signal }));

// Under the page's own policy of no referrer, a browser may name no origin.
const tell = (order) => answerTo(fetch("act", { method: "POST", body: JSON.stringify(order), referrerPolicy: "strict-origin" }));

class Watch {
  constructor(root, take) {
    Object.assign(this, { root, take });
    this.connect();
  }

  connect() {
    const address = new URL(`run?${new URLSearchParams({ root: this.root })}`, location);
    address.protocol = "ws:";
    this.socket = new WebSocket(address);
    this.socket.onmessage = ({ data }) => {
      if (this.isLost) notify(null);
      this.isLost = false;
      this.take(JSON.parse(data));
    };
    this.socket.onclose = () => {
      this.isLost = true;
      notify("The connection was lost. Trying again…");
      this.reconnect();
    };
  }

  // A browser holds a socket back for longer after each that fails, so a plain request goes first.
  reconnect() {
    setTimeout(async () => {
      const error = await ask("root", { session: this.root }).then(() => null, (error) => error);
      if (this.isClosed) return;
      if (error?.status === 403) notify(`This address is no longer valid. ${error.message}`);
      if (error && (!error.status || error.status === 403)) this.reconnect();
      else this.connect();
    }, RECONNECT_MS);
  }

  close() {
    this.isClosed = true;
    this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
  }
}

function showRequest(session, at, until) {
  const [dialog, body, provider] = ["request", "request-body", "provider"].map(byId);
  const load = async (chosen) => {
    dialog.asking?.abort();
    const { signal } = (dialog.asking = new AbortController());
    body.textContent = "…";
    const asked = ask("request", { session: session.id, at, until, provider: chosen }, signal);
    const answer = await asked.catch((error) => ({ text: error.message, provider: provider.value }));
    if (!signal.aborted) [body.textContent, provider.value] = [answer.text, answer.provider];
  };
  dialog.reload = provider.onchange = () => load(provider.value);
  byId("request-title").textContent = `The request at #${at}`;
  load("");
  dialog.showModal();
}
