// The side panel: a store's sessions, and the messages that a search finds.

const MOST_HITS = 50;
const REFRESH_MS = 1500;

const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);

function searchRun(text) {
  const [words, hits] = [wordsOf(text), []];
  const textOf = (block) => block.text ?? block.content?.map(textOf).join(" ") ?? facts(block.name, block.arguments);
  for (const session of run.sessions) {
    for (const { seq, role, content } of [...session.own.values()].filter((item) => item.role)) {
      const said = content.map(textOf).join(" ");
      const folded = said.toLowerCase();
      if (!words.every((word) => folded.includes(word))) continue;
      const from = Math.max(0, folded.indexOf(words[0]) - 30);
      const snippet = `${from ? "…" : ""}${said.slice(from, from + 160)}`.toWellFormed();
      if (hits.push({ session, seq, role, snippet }) === MOST_HITS) return hits;
    }
  }
  return hits;
}

function highlighted(text, words) {
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[^\p{L}\p{N}_]/gu, ".")).join("|")})`, "giu");
  return text.split(pattern).map((part, index) => (index % 2 ? element("mark", "", part) : part));
}

function ago(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  if (minutes < 1) return "now";
  return minutes < 60 ? `${minutes} min` : minutes < 1440 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

class Finder {
  labels = new Set();
  pages = 1;
  entries = new Map();

  constructor() {
    byId("filters").hidden = !isServed;
    byId("words").addEventListener("input", () => this.ask(isServed ? 200 : 0));
    byId("only").addEventListener("change", () => this.ask());
    byId("label").addEventListener("change", ({ target }) => {
      if (target.value) this.filter(target.value, true);
      target.value = "";
    });
    byId("found").addEventListener("click", ({ target }) => target.closest("a") && isNarrow() && this.open(false));
    if (isServed) setInterval(() => this.isIdle() && this.load(), REFRESH_MS);
  }

  isIdle() {
    const isShown = !document.hidden && document.body.classList.contains("finding");
    return isShown && !this.asking && this.pages === 1 && !byId("words").value.trim();
  }

  open(isOpen) {
    document.body.classList.toggle("finding", isOpen);
    if (isOpen) this.ask();
  }

  filter(label, isOn) {
    const name = label.split("=")[0];
    for (const each of this.labels) if (each.split("=")[0] === name) this.labels.delete(each);
    if (isOn) this.labels.add(label);
    place(byId("chips"), [...this.labels].map((each) => button("chip", () => this.filter(each, false), `${each} ×`)));
    this.ask();
  }

  ask(delay = 0) {
    clearTimeout(this.timer);
    this.pages = 1;
    this.timer = setTimeout(() => this.load(), delay);
  }

  async load(earlier = []) {
    this.asking?.abort();
    const asking = (this.asking = new AbortController());
    const [text, labels] = [byId("words").value.trim(), [...this.labels].map((label) => ["label", label])];
    const say = (words) => [element("p", "empty quiet", words)];
    try {
      if (text) {
        if (isServed) place(byId("found"), say("Searching…"));
        const hits = isServed ? await ask("search", [["text", text], ...labels], asking.signal) : searchRun(text);
        place(byId("found"), hits.length ? hits.map((hit) => this.hit(hit, text)) : say("No message has all of these words."));
      } else if (isServed) {
        const before = earlier.length ? [["before", earlier.at(-1).id]] : [];
        const found = await ask("sessions", [["only", byId("only").value], ...labels, ...before], asking.signal);
        this.list([...earlier, ...found.sessions], found.more, say("There are no such sessions."));
      } else place(byId("found"), say("Search the messages of all the sessions on this page."));
    } catch (error) {
      if (!asking.signal.aborted) place(byId("found"), say(error.message));
    }
    if (this.asking === asking) this.asking = null;
  }

  list(sessions, hasMore, none) {
    const keyed = sessions.map((session) => [JSON.stringify([session, ago(session.updated)]), session]);
    this.entries = new Map(keyed.map(([key, session]) => [key, this.entries.get(key) ?? this.session(session)]));
    const more = hasMore && button("", () => ((this.pages += 1), this.load(sessions)), "More");
    place(byId("found"), sessions.length ? [...this.entries.values(), more].filter(Boolean) : none);
    this.choose(this.chosen);
  }

  choose(id) {
    this.chosen = id;
    for (const entry of this.entries.values()) entry.classList.toggle("chosen", entry.sessionId === id);
  }

  entry(session, href, aside, text) {
    const name = element("bdi", "name", session.title || nameOf(session));
    const title = element("div", "title", name, statusBadge(session), element("span", "quiet", aside));
    const link = Object.assign(element("a", "", title, element("p", "quiet", text)), { href });
    return Object.assign(element("div", "entry", link), { sessionId: session.id });
  }

  session(session) {
    const kind = { spawn: "sub-agent", fork: "fork" }[session.origin];
    const entry = this.entry(session, `#${session.id}`, ago(session.updated ?? session.created), facts(kind, session.preview !== nameOf(session) && session.preview));
    const labels = Object.entries(session.labels).map((pair) => pair.join("="));
    entry.append(...labels.map((label) => button("chip", () => this.filter(label, true), label)));
    return entry;
  }

  hit({ session, seq, role, snippet }, text) {
    return this.entry(session, `#${session.id}&at=${seq}`, `${role} #${seq}`, highlighted(snippet, wordsOf(text)));
  }
}

const isNarrow = () => matchMedia("(max-width: 720px)").matches;
