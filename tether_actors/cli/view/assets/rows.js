// One message or note as a row, with each call beside its result.

const UNANSWERED = {
  approval: "awaiting approval",
  answer: "awaiting an answer",
  approved: "approved, awaiting a worker",
  child: "awaiting a sub-agent",
  started: "started, no result",
  waiting: "not started",
};

const STOPS = { length: "cut off at the token limit", refused: "refused", failed: "the provider did not finish it" };

const isSummary = (item) => item.role && item.hides?.length > 1;
const mediaOf = (message) =>
  message.content.flatMap((block) => block.content ?? [block]).filter((block) => block.type === "media");

class Rows {
  constructor(session, mode, results, actions) {
    Object.assign(this, { session, mode, results, actions, derived: session.derived });
  }

  // All that a row shows and that can change, so that it is built again only then.
  inputs(item) {
    const { visible, projected, hiders } = this.derived;
    const state = (each) => [each, visible.has(each?.seq), projected.get(each?.seq), hiders.get(each?.seq)];
    const calls = item.role ? callsOf(item) : [];
    const ofCall = (call, index) => [
      ...state(this.results.get(call)),
      this.results.has(call) || this.unanswered(item, index),
      this.childrenOf(item, index).map(nameOf).join(),
      this.session.resumed.includes(`${item.seq} ${index}`),
    ];
    return [...state(item), ...calls.flatMap(ofCall)];
  }

  childrenOf(message, index) {
    this.children ??= Map.groupBy(
      run.sessions.filter((each) => each.parent === this.session.id && each.call),
      (each) => each.call.join(),
    );
    return this.children.get(`${message.seq},${index}`) ?? [];
  }

  unanswered(message, index) {
    const state = this.session.pending[`${message.seq} ${index}`];
    return state === "started" && this.session.isRunning ? "running" : (UNANSWERED[state] ?? "no result");
  }

  build(item) {
    const isEdit = item.role && item.hides && !isSummary(item) && this.mode === "said";
    const row = isEdit ? this.edit(item) : item.role ? this.message(item) : this.note(item);
    return Object.assign(row, { tabIndex: -1, seq: item.seq });
  }

  link(text, seq, mode) {
    return button("link", () => this.actions.jump(this.session, seq, mode), text);
  }

  hidden(item) {
    // An edit also cites the earlier rewinds in its range, which are no messages.
    const { bySeq } = this.derived;
    const hides = item.hides?.filter((seq) => (bySeq.has(seq) ? bySeq.get(seq).role : !this.session.isWhole));
    if (!hides?.length) return null;
    const [first, last] = [hides.reduce((a, b) => Math.min(a, b)), hides.reduce((a, b) => Math.max(a, b))];
    const text = first === last ? `#${first}` : `${counted(hides.length, "message")}, #${first} to #${last}`;
    return this.link(`hides ${text}`, first, "said");
  }

  request(item) {
    const at = item.asked_at ?? null;
    const show = () => this.actions.request(this.session, at, Math.min(item.seq + 1, this.session.length));
    return isServed && at !== null && button("link", show, "Request");
  }

  raw(item) {
    const textOf = (block) => block.text ?? block.arguments ?? block.content?.map(textOf).join("\n") ?? `[${block.type}]`;
    const show = () => {
      const results = callsOf(item).flatMap((call) => this.results.get(call)?.content ?? []);
      place(byId("raw-body"), [...item.content, ...results].map((block) => element("div", "code", textOf(block))));
      byId("raw").showModal();
    };
    return button("link raw", show, "Raw");
  }

  note(item) {
    const retry = item.retry_at && element("span", "quiet", `next try ${dateAndClock(item.retry_at)}`);
    const title = element("div", "title", element("b", "", item.text), retry, this.hidden(item), this.request(item));
    const detail = item.detail && prose(item.detail, "text", PREVIEW, true);
    const traceback = item.traceback && folded("Traceback", element("div", "code", item.traceback));
    if (traceback) traceback.open = item.tone === "error" && !item.retry_at;
    const body = element("div", "body", title, detail, traceback, item.lost && this.blocks(item.lost.content, item.lost));
    return element("article", `row note ${item.tone}`, body);
  }

  edit(item) {
    const row = this.note({ ...item, tone: "plain", text: item.role === "tool" ? "A result was shortened" : "A message was edited" });
    const content = item.content.flatMap((block) => block.content ?? [block]);
    row.firstChild.append(folded("What the model gets instead", element("div", "", this.blocks(content, item), this.raw(item))));
    return row;
  }

  message(item, className = "") {
    const role = isSummary(item) ? "summary" : item.role;
    const when = element("span", "quiet", `#${item.seq} · ${clock(item.time)}`);
    const spent = facts(item.model, item.tokens && `${number(item.tokens[0])} in, ${number(item.tokens[1])} out`);
    const marks = item.role === "tool" || className ? [] : this.marks(item);
    const parts = [...marks, spent && element("span", "", spent), this.request(item)].filter(Boolean);
    const footer = parts.length > 0 && element("footer", "quiet", parts);
    const row = element("article", `row ${role} ${className}`, element("header", "", element("b", "", role), when, this.raw(item)));
    row.classList.toggle("unseen", !className && !this.derived.visible.has(item.seq));
    row.append(element("div", "body", this.blocks(item.content, item), footer));
    return row;
  }

  marks(message) {
    const [cutShort, hider] = [CUT_SHORT.get(message.code), this.derived.hiders.get(message.seq)];
    const isHidden = !this.derived.visible.has(message.seq);
    const by = hider && (isSummary(hider) ? "the summary" : hider.role ? "the edit" : hider.is_checkout ? "the checkout" : "the rewind");
    return [
      message.content[0]?.is_error && (cutShort ? badge(cutShort, "warn") : badge("error", "error")),
      message.exit_code && badge(`exit code ${message.exit_code}`, "error"),
      message.stop && badge(STOPS[message.stop], "error"),
      message.interrupted && badge("interrupted", "warn"),
      message.hides && !isSummary(message) && badge("edited"),
      this.hidden(message),
      isHidden && badge("hidden from the model"),
      isHidden && by && this.link(`by ${by} #${hider.seq}`, hider.seq, "said"),
    ].filter(Boolean);
  }

  blocks(blocks, message, textClass) {
    const isInstruction = message.role === "system" || message.role === "developer";
    const sent = this.derived.projected.get(message.seq) ?? message;
    return blocks.map((block) => {
      switch (block.type) {
        case "text":
          if (block.tree && !isInstruction) return formatted(block.tree);
          if (message === this.session.stream) return element("div", "text", block.text);
          return prose(textClass ? withoutColours(block.text) : block.text, textClass, isInstruction ? PREVIEW_OF_INSTRUCTIONS : PREVIEW, Boolean(textClass));
        case "reasoning":
          if (message === this.session.stream) return element("div", "text quiet", block.text);
          return folded("Reasoning", prose(block.text));
        case "media":
          return media(block, mediaOf(sent)[mediaOf(message).indexOf(block)]?.offloaded);
        case "tool_call":
          return this.call(block, message);
        case "tool_result":
          return element("div", "call", this.result(message, `result of ${block.call_id}`));
        default:
          return folded(block.kind, prose(block.data, "code"));
      }
    });
  }

  call(block, message) {
    const [index, answer] = [callsOf(message).indexOf(block), this.results.get(block)];
    const title = element("div", "title", element("b", "", block.name), element("span", "quiet", block.id));
    const children = this.childrenOf(message, index).map((child) =>
      element("div", "", button("link", () => this.actions.jump(child), "Sub-agent: ", nameOf(child))),
    );
    const resumed = this.session.resumed.includes(`${message.seq} ${index}`) && badge("interrupted, then resumed", "warn");
    const state = this.unanswered(message, index);
    const waiting = () => element("div", "result", badge(state, state === "running" ? "live" : "warn"));
    const result = answer ? this.result(answer, "result") : waiting();
    return element("div", "call", element("div", "arguments", title, resumed, drawArguments(block.arguments), children), result);
  }

  result(message, caption) {
    const [{ content, is_error }] = message.content;
    const title = element("div", "title", element("span", "quiet", `${caption} #${message.seq}`), this.marks(message));
    const result = element("div", "result", title, this.blocks(content, message, "code"));
    if (is_error || message.exit_code) result.classList.add(CUT_SHORT.has(message.code) ? "warn" : "error");
    return Object.assign(result, { seq: message.seq });
  }

  // What has not joined the conversation yet.
  tail() {
    const { stream, inbox, on_the_way, isRunning } = this.session;
    const waiting = (text, ...body) => {
      const header = element("header", "", element("b", "", "Inbox"), element("span", "quiet", text));
      return element("article", "row user waiting", header, element("div", "body", body));
    };
    return [
      stream && isRunning && this.message(stream, "streaming"),
      ...inbox.map((text) => waiting("waiting", prose(text))),
      on_the_way > 0 && waiting("sent", `${counted(on_the_way, "input")} that no worker has taken yet`),
    ].filter(Boolean);
  }
}
