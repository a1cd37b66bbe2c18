// The side panel: a store's sessions, and the messages that a search finds.

const PAGE_SIZE = 50;
const REFRESH_MS = 1500;
const ATTENTION = { failed: "failed", dead: "worker died", parked: "parked", paused: "paused" };

const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);

function searchRun(text, limit) {
  const [words, hits] = [wordsOf(text), []];
  const sessions = run.sessions.filter((session) => words.every((word) => nameOf(session).toLowerCase().includes(word)));
  const textOf = (block) => block.text ?? block.content?.map(textOf).join(" ") ?? facts(block.name, block.arguments);
  for (const session of run.sessions) {
    for (const { seq, role, content } of [...session.own.values()].filter((item) => item.role)) {
      const said = content.map(textOf).join(" ");
      const folded = said.toLowerCase();
      if (!words.every((word) => folded.includes(word))) continue;
      const from = Math.max(0, folded.indexOf(words[0]) - 30);
      const snippet = `${from ? "…" : ""}${said.slice(from, from + 160)}`.toWellFormed();
      if (hits.length === limit) return { sessions, hits, more: true };
      hits.push({ session, seq, role, snippet });
    }
  }
  return { sessions, hits };
}

const highlighted = (text, words) => text.split(patternOf(words)).map((part, index) => (index % 2 ? element("mark", "", part) : part));

function ago(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  if (minutes < 1) return "now";
  return minutes < 60 ? `${minutes} min` : minutes < 1440 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

class Finder {
  labels = new Set();
  pages = 1;
  entries = new Map();
  found = null;
  attention = null;

  // `onChange` is told whether the change deserves a step in the browser's history.
  constructor(onChange) {
    this.onChange = onChange;
    this.more = button("", () => this.change({ pages: this.pages + 1, isStep: false }), "More");
    this.counts = Object.keys(ATTENTION).map((status) => Object.assign(button("", () => this.toggle(status)), { status }));
    byId("filters").hidden = !isServed;
    byId("words").addEventListener("input", () => this.change({ isStep: false, delay: isServed ? 200 : 0 }));
    byId("only").addEventListener("change", () => this.change());
    byId("label").addEventListener("change", ({ target }) => {
      const isLabel = /^[^=]+=/.test(target.value);
      byId("label-hint").hidden = isLabel || !target.value;
      if (!isLabel) return;
      this.filter(target.value, true);
      target.value = "";
    });
    byId("found").addEventListener("click", ({ target }) => target.closest("a") && isNarrow() && this.open(false));
  }

  get text() {
    return byId("words").value.trim();
  }

  // As the address and the server both take them.
  get parameters() {
    const given = [["q", this.text], ["only", byId("only").value], ["pages", this.pages > 1 && this.pages]];
    return [...given.filter(([, value]) => value), ...[...this.labels].map((label) => ["label", label])];
  }

  restore(parts, scroll) {
    const before = String(this.parameters);
    byId("words").value = parts.get("q") ?? "";
    byId("only").value = parts.get("only") ?? "";
    [this.labels, this.pages] = [new Set(parts.getAll("label")), Math.max(1, parseInt(parts.get("pages")) || 1)];
    if (before === String(this.parameters)) {
      this.draw();
      if (scroll !== undefined) byId("found").scrollTop = scroll;
      return;
    }
    this.scroll = scroll;
    this.ask();
  }

  open(isOpen) {
    document.body.classList.toggle("finding", isOpen);
    if (isOpen) this.ask();
  }

  toggle(status) {
    byId("only").value = byId("only").value === status ? "" : status;
    this.change();
  }

  filter(label, isOn) {
    const name = label.split("=")[0];
    for (const each of this.labels) if (each.split("=")[0] === name) this.labels.delete(each);
    if (isOn) this.labels.add(label);
    this.change();
  }

  change({ pages = 1, isStep = true, delay = 0 } = {}) {
    this.pages = pages;
    if (pages === 1) this.scroll = 0;
    this.onChange(isStep);
    this.ask(delay);
  }

  ask(delay = 0) {
    clearTimeout(this.timer);
    this.asking?.abort();
    place(byId("chips"), [...this.labels].map((each) => button("chip", () => this.filter(each, false), `${each} ×`)));
    byId("found").ariaBusy = true;
    this.timer = setTimeout(() => this.load(), delay);
  }

  async load() {
    const { signal } = (this.asking = new AbortController());
    const [began, { text, parameters }] = [performance.now(), this];
    const take = async (name, asked) => {
      const answer = await asked.catch((error) => ({ error: error.message, sessions: [] }));
      if (signal.aborted) return;
      this[name] = { ...answer, text };
      this.draw();
    };
    if (!isServed) await take("found", Promise.resolve(text ? searchRun(text, PAGE_SIZE * this.pages) : { sessions: [] }));
    else if (!this.found || (!document.hidden && document.body.classList.contains("finding"))) {
      await take("found", ask(text ? "search" : "sessions", parameters, signal));
      await take("attention", ask("attention", parameters, signal));
    }
    if (signal.aborted) return;
    byId("found").ariaBusy = null;
    if (this.scroll !== undefined) [byId("found").scrollTop, this.scroll] = [this.scroll, undefined];
    // What is slow to answer is asked less often.
    if (isServed) this.timer = setTimeout(() => this.load(), Math.max(REFRESH_MS, 3 * (performance.now() - began)));
  }

  drawCounts() {
    const { counts = {} } = this.attention ?? {};
    const shown = this.counts.filter(({ status }) => (counts[status] ?? "0") !== "0");
    for (const each of shown) {
      each.className = `count ${STATUS_TONES.get(each.status) ?? "warn"}`;
      each.textContent = `${counts[each.status]} ${ATTENTION[each.status]}`;
      each.ariaPressed = byId("only").value === each.status;
    }
    place(byId("attention"), shown);
  }

  // An entry is built again only if it has changed, and then it keeps the focus.
  draw() {
    if (!this.found) return;
    const { sessions, hits = [], more, is_cut, error, text } = this.found;
    const [kept, focused] = [new Map(), document.activeElement.closest(".entry")?.firstChild.hash];
    const entry = (row, build) => {
      const key = JSON.stringify([row, addressOf("")]);
      return kept.set(key, this.entries.get(key) ?? build()).get(key);
    };
    const session = (each) => entry([each.id, nameOf(each), isServed && each, ago(each.reason?.since ?? each.updated)], () => this.session(each));
    const hit = (each) => entry(isServed ? each : [each.session.id, each.seq], () => this.hit(each, text));
    const say = (words, className = "empty quiet") => entry(words, () => element("p", className, words));
    const urgent = text || error || byId("only").value ? [] : (this.attention?.sessions ?? []);
    const rest = sessions.filter(({ id }) => !urgent.some((each) => each.id === id));
    const ofKind = (status) => {
      const [shown, count] = [urgent.filter((each) => each.status === status), this.attention?.counts?.[status]];
      const all = `Show all ${count} ${ATTENTION[status]}`;
      const isCut = shown.length > 0 && parseInt(count) > shown.length;
      return [...shown.map(session), isCut && entry(all, () => button("", () => this.toggle(status), all))];
    };
    const none = text ? "No name or message has all of these words." : isServed ? "There are no such sessions." : "Search the messages of all the sessions on this page.";
    const nodes = [
      urgent.length > 0 && say("Needs attention", "group quiet"),
      ...Object.keys(ATTENTION).flatMap(ofKind),
      urgent.length > 0 && rest.length > 0 && say("By last activity", "group quiet"),
      ...rest.map(session),
      ...hits.map(hit),
      more && this.more,
      is_cut && say("Only the best 1,000 messages were looked at. Add a word or a label."),
      sessions.length + hits.length === 0 && say(error ?? none),
    ];
    place(byId("found"), nodes.filter(Boolean));
    this.entries = kept;
    this.drawCounts();
    this.choose(this.chosen);
    if (focused && document.activeElement === document.body) {
      [...byId("found").querySelectorAll("a")].find((link) => link.hash === focused)?.focus({ preventScroll: true });
    }
  }

  choose(id) {
    this.chosen = id;
    for (const entry of this.entries.values()) entry.classList.toggle("chosen", Boolean(id) && entry.sessionId === id);
  }

  entry(session, href, aside, text) {
    const name = element("bdi", "name", session.title || nameOf(session));
    const title = element("div", "title", name, statusBadge(session), element("span", "quiet", aside));
    const link = Object.assign(element("a", "", title, element("p", "quiet", text)), { href });
    const labels = Object.entries(session.labels ?? {}).map((pair) => pair.join("="));
    const chips = labels.map((label) => button("chip", () => this.filter(label, true), label));
    return Object.assign(element("div", "entry", link, chips), { sessionId: session.id });
  }

  session(session) {
    const { id, origin, preview, reason, updated, created } = session;
    const kind = { spawn: "sub-agent", fork: "fork" }[origin];
    const text = facts(kind, reason?.text ?? (preview !== nameOf(session) && preview));
    return this.entry(session, addressOf(id), ago(reason?.since ?? updated ?? created), text);
  }

  hit({ session, seq, role, snippet }, text) {
    return this.entry(session, addressOf(session.id, seq), `${role} #${seq}`, highlighted(snippet, wordsOf(text)));
  }
}

const isNarrow = () => matchMedia("(max-width: 720px)").matches;
