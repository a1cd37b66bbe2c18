// The tree of sessions, each with its lane.

function describeSpan(span) {
  return facts(
    span.kind === "wait" ? `${span.outcome === "open" ? "waiting" : "waited"} for ${span.name}` : span.name,
    duration(span.end - span.start),
    span.first_token !== null && `first token after ${duration(Math.max(0, span.first_token - span.start))}`,
    span.kind !== "wait" && span.outcome !== "ok" && span.outcome,
    `began ${clock(span.start)}`,
  );
}

const LONGEST_WAIT_DRAWN_MS = 1500;

// A long wait is cut short like idle time, or a night's wait for a person would leave no room for the work.
const drawnTimes = ({ kind, start, end }) =>
  kind === "wait" ? [{ start, end: Math.min(end, start + LONGEST_WAIT_DRAWN_MS) }, { start: end, end }] : { start, end };

const LANE_WEIGHTS = {
  tree: () => 0,
  tokens: (session) => session.stats.usage.total_tokens,
  time: ({ spans }) => timeIn(spans, "model") + timeIn(spans, "tool"),
  problems: (session) => session.problems.length,
};

class Timeline {
  constructor(choose) {
    Object.assign(this, { choose, lanes: new Map(), isFitted: true, isEmpty: true });
    byId("lanes").addEventListener("keydown", (event) => this.onKey(event));
    this.listenToPointer(byId("lanes"));
    new ResizeObserver(() => this.draw()).observe(byId("axis"));
  }

  refresh() {
    const spans = run.sessions.flatMap((session) => session.spans);
    this.isEmpty = spans.length === 0;
    this.scale = timeScale(spans.flatMap(drawnTimes));
    for (const span of spans) [span.from, span.to] = [span.start, span.end].map(this.scale.position);
    if (this.isFitted) [this.from, this.width] = [0, this.scale.length];
    const weights = new Map(run.sessions.map((session) => [session, LANE_WEIGHTS[byId("order").value](session)]));
    this.order = run.sessions.toSorted((a, b) => weights.get(b) - weights.get(a));
    this.lanes = new Map(this.order.map((session) => [session, this.lane(session)]));
    byId("arrange").hidden = run.sessions.length < 3;
    place(byId("lanes"), [...this.lanes.values()]);
    byId("overview").classList.toggle("untimed", this.isEmpty);
    byId("idle-key").hidden = this.scale.cuts.length === 0;
    this.draw();
  }

  lane(session) {
    let lane = this.lanes.get(session);
    if (!lane) {
      const parts = [element("span", "who"), element("span", "tokens"), element("div", "track")];
      lane = element("div", "lane", parts);
      Object.assign(lane, { role: "treeitem", ariaSelected: false, tabIndex: -1, session });
    }
    const [who, tokens, track] = lane.children;
    const problems = session.problems.length;
    const count = problems && badge(number(problems), "error count");
    if (count) count.title = counted(problems, "problem");
    const name = element("bdi", "name", nameOf(session));
    const origin = session.origin === "fork" && element("span", "quiet", "fork");
    place(who, [name, count, statusBadge(session), origin].filter(Boolean));
    who.title = nameOf(session);
    who.style.setProperty("--depth", Math.min(session.depth, 8));
    who.classList.toggle("child", session.depth > 0);
    tokens.textContent = compact(session.stats.usage.total_tokens);
    track.style.setProperty("--rows", stack(session.spans));
    return Object.assign(lane, { ariaLevel: session.depth + 1 });
  }

  select(session, span) {
    const [before, lane] = [this.lanes.get(this.session), this.lanes.get(session)];
    if (before) Object.assign(before, { ariaSelected: false, tabIndex: -1 });
    Object.assign(lane, { ariaSelected: true, tabIndex: 0 });
    lane.scrollIntoView({ block: "nearest" });
    Object.assign(this, { session, span });
    if (span && (span.to < this.from || span.from > this.from + this.width)) {
      this.show(span.from - this.width / 2, this.width);
    } else this.draw();
    this.say(span);
  }

  fold(isFolded) {
    byId("overview").classList.toggle("folded", isFolded);
    byId("fold").ariaExpanded = !isFolded;
    this.lanes.get(this.session)?.scrollIntoView({ block: "nearest" });
  }

  focus() {
    this.fold(false);
    this.lanes.get(this.session)?.focus();
  }

  say(span) {
    const hint = this.isEmpty ? "No steps or tool calls were logged, so there are no times to draw." : "";
    byId("readout").textContent = span
      ? describeSpan(span)
      : hint || "Click a bar to find its message. Drag to zoom.";
  }

  show(from, width) {
    this.width = clamp(width, Math.min(10, this.scale.length), this.scale.length);
    this.from = clamp(from, 0, this.scale.length - this.width);
    this.isFitted = this.width === this.scale.length;
    this.draw();
  }

  zoom(factor) {
    if (this.isEmpty) return;
    const middle = this.span ? (this.span.from + this.span.to) / 2 : this.from + this.width / 2;
    const width = Math.min(this.width / factor, this.scale.length);
    this.show(middle - width / 2, width);
  }

  draw() {
    const pixels = byId("axis").clientWidth;
    if (this.isEmpty || !pixels) return byId("axis").replaceChildren();
    const x = (position) => ((position - this.from) / this.width) * pixels;
    this.drawAxis(x, pixels);
    for (const [session, lane] of this.lanes) {
      const bars = [];
      const painted = {};
      for (const span of session.spans) {
        const [left, right] = [x(span.from), x(span.to)];
        // Of bars that look alike and fall on the same pixels, one is enough.
        const look = `${span.row} ${span.kind} ${span.outcome}`;
        if (right < 0 || left > pixels || (right < painted[look] && span !== this.span)) continue;
        painted[look] = Math.max(right, left + 3);
        bars.push(this.bar(span, clamp(left, -8, pixels - 7), Math.min(right, pixels + 8), x));
      }
      lane.lastChild.replaceChildren(...bars);
    }
  }

  bar(span, left, right, x) {
    const bar = element(
      "div",
      `span ${span.kind} ${span.outcome}`,
      span.kind !== "model" && right - left > 48 && span.name,
    );
    bar.span = span;
    bar.classList.toggle("chosen", span === this.span);
    bar.style.left = `${left}px`;
    bar.style.width = `${Math.max(2, right - left - 1)}px`;
    bar.style.setProperty("--row", span.row);
    if (span.first_token !== null) {
      bar.style.setProperty(
        "--waiting-width",
        `${Math.max(0, x(span.from + span.first_token - span.start) - left)}px`,
      );
    }
    return bar;
  }

  drawAxis(x, pixels) {
    const least = (this.width / pixels) * 110;
    const unit = [3_600_000, 60_000].find((size) => size <= least * 2) ?? 1;
    const power = unit * 10 ** Math.max(0, Math.floor(Math.log10(least / unit)));
    const step = power * ([1, 2, 5].find((multiple) => power * multiple >= least) ?? 10);
    const marks = [];
    const mark = (className, position, text) => {
      marks.push(element("span", className, text));
      marks.at(-1).style.left = `${x(position)}px`;
    };
    for (let at = Math.ceil(this.from / step) * step; x(at) < pixels - 56; at += step) {
      mark("tick", at, tickLabel(this.scale.elapsed(at), step));
    }
    const cuts = this.scale.cuts.filter((at) => x(at) >= 0 && x(at) <= pixels);
    if (cuts.length < pixels / 12) for (const at of cuts) mark("cut", at);
    byId("axis").replaceChildren(...marks);
  }

  onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { session } = this;
    const index = this.order.indexOf(session);
    const other = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: Infinity }[event.key];
    const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (other !== undefined) this.choose(this.order[clamp(other, 0, run.sessions.length - 1)]);
    else if (along) {
      const next = clamp(session.spans.indexOf(this.span) + along, 0, session.spans.length - 1);
      this.choose(session, session.spans[next]);
    } else return;
    event.preventDefault();
    this.focus();
  }

  listenToPointer(lanes) {
    const brush = element("div", "brush");
    const positionOf = (clientX) => {
      const { left, width } = byId("axis").getBoundingClientRect();
      return this.from + clamp((clientX - left) / width, 0, 1) * this.width;
    };
    // A live lane is drawn again between a press and its click.
    let [anchor, pressed] = [null, null];
    lanes.addEventListener("pointerdown", (event) => {
      pressed = { span: event.target.span, session: event.target.closest(".lane")?.session };
      anchor = event.button === 0 && event.target.closest(".track") ? event.clientX : null;
    });
    addEventListener("pointermove", (event) => {
      if (anchor === null || Math.abs(event.clientX - anchor) < 6) return;
      brush.style.left = `${Math.min(anchor, event.clientX) - byId("overview").offsetLeft}px`;
      brush.style.width = `${Math.abs(event.clientX - anchor)}px`;
      byId("overview").append(brush);
    });
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => {
        if (brush.isConnected && type === "pointerup") {
          pressed = null;
          const [one, other] = [anchor, event.clientX].map(positionOf);
          this.show(Math.min(one, other), Math.abs(one - other));
        }
        brush.remove();
        anchor = null;
      });
    }
    lanes.addEventListener("click", () => pressed?.session && this.choose(pressed.session, pressed.span));
    lanes.addEventListener("pointerover", ({ target }) => this.say(target.span ?? this.span));
    lanes.addEventListener("pointerleave", () => this.say(this.span));
    lanes.addEventListener("wheel", (event) => {
      if (Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      this.show(this.from + (event.deltaX / byId("axis").clientWidth) * this.width, this.width);
    });
  }
}
