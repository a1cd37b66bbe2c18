// What a served page asks its server.

async function askText(route, parameters, signal) {
  const response = await fetch(`${route}?${new URLSearchParams(parameters)}`, { signal });
  const text = await response.text();
  if (!response.ok) throw new Error(text.startsWith("{") ? JSON.parse(text).error : text);
  return text;
}

const ask = async (...question) => JSON.parse(await askText(...question));

class Watch {
  constructor(root, take) {
    Object.assign(this, { root, take });
    this.connect();
  }

  connect() {
    this.source = new EventSource(`run?${new URLSearchParams({ root: this.root })}`);
    this.source.onmessage = ({ data }) => this.take(JSON.parse(data));
    this.source.onopen = () => this.wasLost && notify(null);
    this.source.onerror = () => {
      this.wasLost = true;
      notify("The connection was lost. Trying again…");
      // A browser tries again by itself, unless the server refused.
      if (this.source.readyState === EventSource.CLOSED) this.timer = setTimeout(() => this.connect(), 2000);
    };
  }

  close() {
    clearTimeout(this.timer);
    this.source.close();
  }
}

function showRequest(session, at) {
  const [dialog, body, provider] = ["request", "request-body", "provider"].map(byId);
  provider.onchange = async () => {
    dialog.asking?.abort();
    const { signal } = (dialog.asking = new AbortController());
    body.textContent = "…";
    const asked = askText("request", { session: session.id, at, provider: provider.value }, signal);
    const text = await asked.catch((error) => error.message);
    if (!signal.aborted) body.textContent = text;
  };
  byId("request-title").textContent = `The request at #${at}`;
  provider.onchange();
  dialog.showModal();
}
