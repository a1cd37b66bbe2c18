// One session's messages, each call beside its result.

const PREVIEW = { lines: 14, characters: 1400 };
const PREVIEW_OF_INSTRUCTIONS = { lines: 3, characters: 300 };
const ROWS_A_CHUNK = 50;
const MOST_INHERITED_ROWS_LEFT_OPEN = 8;
const PICTURES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);
const STAND_INS = new Map([
  ["outcome_unknown", "interrupted, outcome unknown"],
  ["not_started", "not started"],
]);
const UNANSWERED = { parked: "awaiting approval", started: "started, no result", waiting: "not started" };

function prose(text, className = "text", preview = PREVIEW) {
  const part = (words) => Object.assign(element("div", className, words), { dir: "auto" });
  const head = text.slice(0, preview.characters).split("\n", preview.lines).join("\n");
  const inALine = head.length === preview.characters;
  let cut = (inALine && head.lastIndexOf(" ") + 1) || head.length;
  if (text.codePointAt(cut - 1) > 0xffff) cut += 1;
  if (text.length < cut + 200) return part(text);
  // The browser's search looks inside a closed <details>, and opens it.
  const summary = element("summary", "", counted(text.length - cut, "more character"));
  return element(
    "div",
    "",
    part(text.slice(0, cut)),
    element("details", "more", summary, part(text.slice(cut))),
  );
}

const folded = (title, body) => element("details", "aside", element("summary", "", title), body);

function media(block) {
  const caption = facts(block.media_type, block.name, block.url, block.ref, block.offloaded && "offloaded");
  const figure = element("figure", "", element("figcaption", "quiet", caption));
  if (block.data && !block.offloaded && PICTURES.has(block.media_type)) {
    const src = `data:${block.media_type};base64,${block.data}`;
    figure.prepend(Object.assign(element("img"), { loading: "lazy", alt: block.name ?? "", src }));
  }
  return figure;
}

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

class Conversation {
  constructor(pane) {
    this.pane = pane;
    pane.addEventListener("focusin", ({ target }) => this.mark(target.closest(".row") ?? this.current));
  }

  show(session, mode) {
    const messages = session[mode].map((index) => run.messages[index]);
    this.session = session;
    this.visible = new Set(session.seen.map((index) => run.messages[index].seq));
    this.results = pairCalls(messages);
    this.places = [];
    const beside = new Set(this.results.values());
    const items = messages.filter((message) => !beside.has(message));
    const withNotes = mode === "said" || session.status === "unreadable";
    const listed = withNotes ? items.concat(session.notes).sort((a, b) => a.seq - b.seq) : items;
    this.rows = listed.map((item) => this.row(item));
    this.problems = this.rows.filter((row) => row.isProblem);
    this.current = null;
    const empty = this.rows.length === 0 && element("p", "empty quiet", "There are no messages.");
    this.pane.replaceChildren(element("div", "column", this.groups(), empty));
    this.pane.scrollTop = 0;
  }

  // Runs of inherited rows are set apart. Only the chunks on screen are laid out.
  groups() {
    const runs = [];
    for (const row of this.rows) {
      const inherited = row.seq < this.session.inherited;
      if (runs.at(-1)?.inherited !== inherited) runs.push({ inherited, rows: [] });
      runs.at(-1).rows.push(row);
    }
    return runs.map(({ inherited, rows }) => {
      const chunks = [];
      for (let at = 0; at < rows.length; at += ROWS_A_CHUNK) {
        chunks.push(element("div", rows.length > ROWS_A_CHUNK && "chunk", rows.slice(at, at + ROWS_A_CHUNK)));
      }
      if (!inherited) return element("div", "", chunks);
      const parent = sessionsById.get(this.session.parent);
      const from = element("bdi", "", parent ? nameOf(parent) : (this.session.parent ?? "its parent"));
      const summary = element(
        "summary",
        "",
        "Inherited from ",
        from,
        ` · #${rows[0].seq} to #${rows.at(-1).seq}`,
      );
      const open = rows.length <= MOST_INHERITED_ROWS_LEFT_OPEN;
      return Object.assign(element("details", "inherited", summary, chunks), { open });
    });
  }

  row(item) {
    const row = element("article", `row ${item.role ?? `note ${item.tone}`}`);
    Object.assign(row, { tabIndex: -1, seq: item.seq, isProblem: false });
    this.places.push([item.seq, row]);
    if (!item.role) {
      row.isProblem = item.tone !== "plain";
      row.append(element("div", "body", element("b", "", item.text), item.detail && prose(item.detail)));
      return row;
    }
    const gutter = element(
      "header",
      "",
      element("b", "", item.role),
      element("span", "quiet", `#${item.seq} · ${clock(item.time)}`),
    );
    const spent = facts(
      item.model,
      item.tokens && `${number(item.tokens[0])} in, ${number(item.tokens[1])} out`,
    );
    const marks = item.role === "tool" ? [] : this.marks(item, row);
    const footer = (spent || marks.length > 0) && element("footer", "quiet", marks, spent);
    row.classList.toggle("unseen", !this.visible.has(item.seq));
    row.append(gutter, element("div", "body", this.blocks(item.content, item, row), footer));
    return row;
  }

  marks(message, row) {
    const failed = message.content[0]?.is_error;
    const cutShort = STAND_INS.get(message.code);
    row.isProblem ||= Boolean(failed || message.interrupted);
    return [
      failed && (cutShort ? badge(cutShort, "warn") : badge("error", "error")),
      message.interrupted && badge("interrupted", "warn"),
      message.replaces && badge(`replaces ${counted(message.replaces, "event")}`),
      !this.visible.has(message.seq) && badge("hidden from the model"),
      row.seq < this.session.inherited && message.seq >= this.session.inherited && badge("not inherited"),
    ].filter(Boolean);
  }

  blocks(blocks, message, row, textClass) {
    const isInstruction = message.role === "system" || message.role === "developer";
    return blocks.map((block) => {
      switch (block.type) {
        case "text":
          return prose(block.text, textClass, isInstruction ? PREVIEW_OF_INSTRUCTIONS : PREVIEW);
        case "reasoning":
          return folded("Reasoning", prose(block.text));
        case "media":
          return media(block);
        case "tool_call":
          return this.call(block, message, row);
        case "tool_result":
          return element("div", "call", this.result(message, row, `result of ${block.call_id}`));
        default:
          return folded(block.kind, prose(block.data, "code"));
      }
    });
  }

  call(block, message, row) {
    const title = element("div", "title", element("b", "", block.name), element("span", "quiet", block.id));
    const answer = this.results.get(block);
    const state = UNANSWERED[this.session.pending[`${message.seq} ${block.id}`]] ?? "no result";
    row.isProblem ||= !answer;
    const result = answer
      ? this.result(answer, row, "result")
      : element("div", "result", badge(state, "warn"));
    return element("div", "call", element("div", "arguments", title, prose(block.arguments, "code")), result);
  }

  result(message, row, caption) {
    const [{ content }] = message.content;
    const marks = this.marks(message, row);
    const title = element("div", "title", element("span", "quiet", `${caption} #${message.seq}`), marks);
    const result = element("div", "result", title, this.blocks(content, message, row, "code"));
    if (message.content[0].is_error) result.classList.add(STAND_INS.has(message.code) ? "warn" : "error");
    this.places.push([message.seq, row]);
    return result;
  }

  mark(row) {
    this.current?.classList.remove("current");
    this.current = row;
    row?.classList.add("current");
  }

  reveal(row, { focus }) {
    if (!row) return;
    const group = row.closest(".inherited");
    if (group) group.open = true;
    this.mark(row);
    // The chunks around it take their true heights only once they are on screen, so it is placed twice.
    const place = () => this.current === row && row.scrollIntoView({ block: "nearest" });
    place();
    requestAnimationFrame(() => requestAnimationFrame(place));
    if (focus) row.focus({ preventScroll: true });
  }

  // Goes to the row that holds the seq, or else to the nearest.
  goTo(seq) {
    const distance = ([at]) => Math.abs(at - seq);
    const nearest = this.places.reduce(
      (best, next) => (distance(next) < distance(best) ? next : best),
      [Infinity],
    );
    this.reveal(nearest[1], { focus: false });
  }

  step(by) {
    this.reveal(this.rows[clamp(this.rows.indexOf(this.current) + by, 0, this.rows.length - 1)], {
      focus: true,
    });
  }

  nextProblem() {
    const later = this.rows.slice(this.rows.indexOf(this.current) + 1);
    this.reveal(later.find((row) => row.isProblem) ?? this.problems[0], { focus: true });
  }
}
