// The sessions of a run, as the updates so far have made them. It knows nothing of the document.

const CUT_SHORT = new Map([
  ["outcome_unknown", "interrupted, outcome unknown"],
  ["not_started", "not started"],
]);

class Session {
  constructor(run) {
    Object.assign(this, { run, seen: [], projected: [], unsettled: [], pending: {}, inbox: [], resumed: [], shared: 0 });
    this.forget();
  }

  forget() {
    Object.assign(this, { own: new Map(), settled: new Map(), isWhole: false, cached: null });
  }

  // Gives whether more has changed than the stream. What is sent again after a reconnection changes nothing.
  merge({ items = [], spans = [], whole, ...rest }) {
    // A store that was restored from a backup can have other events at the same seqs.
    const differs = (item) => this.own.has(item.seq) && this.own.get(item.seq).time !== item.time;
    if (rest.erasure !== this.erasure || rest.length < this.length || items.some(differs)) this.forget();
    const outline = () => {
      const { own, settled, unsettled, status, pending, title, preview, resumed } = this;
      return JSON.stringify([own.size, settled.size, unsettled.length, status, pending, title, preview, resumed]);
    };
    const before = outline();
    for (const item of items) if (!this.own.has(item.seq)) this.own.set(item.seq, item);
    for (const span of spans) if (!this.settled.has(span.first)) this.settled.set(span.first, span);
    Object.assign(this, rest);
    this.isWhole ||= whole ?? true;
    const hasChanged = "seen" in rest || "projected" in rest || before !== outline();
    if (hasChanged) this.cached = null;
    return hasChanged;
  }

  get isRunning() {
    return this.status === "running";
  }

  get spans() {
    const open = this.unsettled.filter((span) => !this.settled.has(span.first));
    for (const span of this.isRunning ? open : []) {
      if (span.outcome === "unfinished") span.outcome = "running";
      if (span.outcome === "running") span.end = Math.max(span.end, Date.now());
    }
    for (const span of isServed ? open : []) if (span.outcome === "open") span.end = Math.max(span.end, Date.now());
    return [...this.settled.values(), ...open].sort((a, b) => a.first - b.first);
  }

  get derived() {
    const parent = this.shared ? this.run.byId.get(this.parent)?.derived : null;
    if (!this.cached || this.cached.parent !== parent) this.cached = this.derive(parent);
    return this.cached;
  }

  // What no event says: that the log breaks off.
  ending() {
    const [isDead, lost] = [this.status === "dead", !this.isRunning && this.stream];
    const text = isDead ? "Its worker died" : "Streamed, but never finished";
    return isDead || lost ? [{ seq: this.length, tone: isDead ? "error" : "warn", text, lost, asked_at: lost?.asked_at }] : [];
  }

  derive(parent) {
    const inherited = parent?.items.filter((item) => item.seq < this.shared) ?? [];
    const all = [...inherited, ...this.own.values(), ...this.ending()].sort((a, b) => a.seq - b.seq);
    // An attempt's end tells the same as its turn's, and more.
    const items = all.filter((item, at) => !(item.ends_turn && all[at + 1]?.ends_attempt && all[at + 1].tone !== "plain"));
    const hiders = new Map();
    for (const item of items) for (const seq of item.hides ?? []) hiders.set(seq, item);
    const said = items.filter((item) => item.role && !item.hides);
    const [bySeq, results] = [new Map(items.map((item) => [item.seq, item])), pairCalls(said)];
    const isAwaited = (seq, index) =>
      ["approval", "approved", "answer", "child"].includes(this.pending[`${seq} ${index}`]) || this.isRunning;
    const isProblem = (item) =>
      item.role
        ? !item.hides &&
          (item.interrupted ||
            item.stop ||
            item.exit_code ||
            item.content[0]?.is_error ||
            callsOf(item).some((call, index) => !results.has(call) && !isAwaited(item.seq, index)))
        : item.tone !== "plain";
    const problems = items.filter((item) => item.seq >= this.inherited && isProblem(item)).map(({ seq }) => seq);
    const projected = new Map(this.projected.map((message) => [message.seq, message]));
    return { parent, items, bySeq, hiders, results, problems, projected, visible: new Set(this.seen) };
  }

  get problems() {
    return this.derived.problems;
  }

  // The seq itself if the model sees it, or else that of what stands for it.
  standIn(seq) {
    const { visible, hiders } = this.derived;
    while (!visible.has(seq) && hiders.get(seq)?.seq > seq) seq = hiders.get(seq).seq;
    return seq;
  }
}

const callsOf = (message) => message.content.filter((block) => block.type === "tool_call");

// A result belongs to the latest message that has an unanswered call with its id, as models reuse ids.
function pairCalls(messages) {
  const waiting = new Map();
  const results = new Map();
  for (const message of messages) {
    for (const block of message.content.toReversed()) {
      if (block.type === "tool_call") {
        if (!waiting.has(block.id)) waiting.set(block.id, []);
        waiting.get(block.id).push(block);
      } else if (block.type === "tool_result") {
        const call = waiting.get(block.call_id)?.pop();
        if (call) results.set(call, message);
      }
    }
  }
  return results;
}

class Run {
  byId = new Map();
  // Each after its parent.
  sessions = [];

  merge(update) {
    const isNew = !this.byId.has(update.id);
    if (isNew) this.byId.set(update.id, new Session(this));
    const session = this.byId.get(update.id);
    const hasChanged = session.merge(update);
    if (isNew) {
      const parent = this.sessions.length > 0 && this.byId.get(session.parent);
      session.depth = parent ? parent.depth + 1 : 0;
      let at = this.sessions.indexOf(parent) + 1;
      while (this.sessions[at]?.depth >= session.depth) at += 1;
      this.sessions.splice(at, 0, session);
    }
    return hasChanged;
  }

  // A session and its sub-agents.
  spawnedFrom(session) {
    const found = new Map([[session.id, session]]);
    for (const each of this.sessions) if (each.origin === "spawn" && found.has(each.parent)) found.set(each.id, each);
    return [...found.values()];
  }

  // The first after a place, going on through the later sessions and round to the start.
  nextProblem(session, seq) {
    const at = this.sessions.indexOf(session);
    const later = session.problems.find((each) => each > seq);
    if (later !== undefined) return [session, later];
    const next = [...this.sessions.slice(at + 1), ...this.sessions].find((each) => each.problems.length);
    return next ? [next, next.problems[0]] : null;
  }
}

let run = new Run();
