// The tree of sessions, each with its lane.

const MOST_ROWS_A_LANE = 4;
const SHORTEST_IDLE_MS = 2000;

// Maps times to positions. Stretches in which no session did anything are cut short, or a
// conversation that went on for days would be all gaps.
function timeScale(spans) {
  const bursts = [];
  for (const { start, end } of spans.toSorted((a, b) => a.start - b.start)) {
    const last = bursts.at(-1);
    if (last && start - last.end < SHORTEST_IDLE_MS) last.end = Math.max(last.end, end);
    else bursts.push({ start, end });
  }
  const busy = Math.max(
    1,
    bursts.reduce((sum, { start, end }) => sum + end - start, 0),
  );
  const gap = Math.min(SHORTEST_IDLE_MS, busy * Math.min(0.02, 0.2 / bursts.length));
  let length = -gap;
  for (const burst of bursts) {
    burst.at = length + gap;
    length = burst.at + burst.end - burst.start;
  }
  function burstAt(key, value) {
    let [low, high] = [0, bursts.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (bursts[middle][key] <= value) low = middle;
      else high = middle - 1;
    }
    return bursts[low];
  }
  return {
    length: Math.max(1, length),
    cuts: bursts.slice(1).map((burst) => burst.at - gap / 2),
    position(time) {
      const burst = burstAt("start", time);
      return burst.at + time - burst.start;
    },
    elapsed(position) {
      const burst = burstAt("at", position);
      return burst.start + position - burst.at - bursts[0].start;
    },
  };
}

// Calls that ran at once get rows of their own.
function stack(spans) {
  const ends = [];
  for (const span of spans) {
    const free = ends.findIndex((end) => end <= span.start);
    span.row = free >= 0 ? free : Math.min(ends.length, MOST_ROWS_A_LANE - 1);
    ends[span.row] = Math.max(span.end, ends[span.row] ?? span.end);
  }
  return Math.max(1, ends.length);
}

function describeSpan(span) {
  return facts(
    span.name,
    duration(span.end - span.start),
    span.first_token !== null && `first token after ${duration(Math.max(0, span.first_token - span.start))}`,
    span.outcome !== "ok" && span.outcome,
    `began ${clock(span.start)}`,
  );
}

class Timeline {
  constructor(choose) {
    this.choose = choose;
    const spans = run.sessions.flatMap((session) => session.spans);
    this.isEmpty = spans.length === 0;
    this.scale = timeScale(spans);
    for (const span of spans) [span.from, span.to] = [span.start, span.end].map(this.scale.position);
    [this.from, this.width] = [0, this.scale.length];
    this.lanes = new Map(run.sessions.map((session) => [session, this.buildLane(session)]));
    byId("overview").classList.toggle("untimed", this.isEmpty);
    byId("idle-key").hidden = this.scale.cuts.length === 0;
    byId("lanes").addEventListener("keydown", (event) => this.onKey(event));
    this.listenToPointer(byId("lanes"));
    new ResizeObserver(() => this.draw()).observe(byId("axis"));
  }

  buildLane(session) {
    const name = element("bdi", "name", nameOf(session));
    const who = element("span", "who", name, element("span", "quiet", session.origin), statusBadge(session));
    const track = element("div", "track");
    const tokens = element("span", "tokens", compact(session.stats.usage.total_tokens));
    const lane = element("div", "lane", who, tokens, track);
    who.title = nameOf(session);
    who.style.setProperty("--depth", Math.min(session.depth, 8));
    who.classList.toggle("child", session.depth > 0);
    track.style.setProperty("--rows", stack(session.spans));
    Object.assign(lane, {
      role: "treeitem",
      ariaLevel: session.depth + 1,
      ariaSelected: false,
      tabIndex: -1,
      session,
    });
    byId("lanes").append(lane);
    return lane;
  }

  select(session, span) {
    if (this.session) Object.assign(this.lanes.get(this.session), { ariaSelected: false, tabIndex: -1 });
    Object.assign(this.lanes.get(session), { ariaSelected: true, tabIndex: 0 });
    Object.assign(this, { session, span });
    if (span && (span.to < this.from || span.from > this.from + this.width)) {
      this.show(span.from - this.width / 2, this.width);
    } else this.draw();
    this.say(span);
  }

  focus() {
    this.lanes.get(this.session).focus();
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
    this.draw();
  }

  zoom(factor) {
    const middle = this.span ? (this.span.from + this.span.to) / 2 : this.from + this.width / 2;
    const width = Math.min(this.width / factor, this.scale.length);
    this.show(middle - width / 2, width);
  }

  draw() {
    if (this.isEmpty) return;
    const pixels = byId("axis").clientWidth;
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
        bars.push(this.bar(span, Math.max(left, -8), Math.min(right, pixels + 8), x));
      }
      lane.lastChild.replaceChildren(...bars);
    }
  }

  bar(span, left, right, x) {
    const bar = element(
      "div",
      `span ${span.kind} ${span.outcome}`,
      span.kind === "tool" && right - left > 48 && span.name,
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
    for (let at = Math.ceil(this.from / step) * step; x(at) < pixels - 48; at += step) {
      mark("tick", at, duration(this.scale.elapsed(at)));
    }
    const cuts = this.scale.cuts.filter((at) => x(at) >= 0 && x(at) <= pixels);
    if (cuts.length < pixels / 12) for (const at of cuts) mark("cut", at);
    byId("axis").replaceChildren(...marks);
  }

  onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { session } = this;
    const index = run.sessions.indexOf(session);
    const other = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: Infinity }[event.key];
    const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (other !== undefined) this.choose(run.sessions[clamp(other, 0, run.sessions.length - 1)]);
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
    let anchor = null;
    lanes.addEventListener("pointerdown", (event) => {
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
          const [one, other] = [anchor, event.clientX].map(positionOf);
          this.show(Math.min(one, other), Math.abs(one - other));
        }
        brush.remove();
        anchor = null;
      });
    }
    lanes.addEventListener("click", ({ target }) => {
      const lane = target.closest(".lane");
      if (lane) this.choose(lane.session, target.span);
    });
    lanes.addEventListener("pointerover", ({ target }) => this.say(target.span ?? this.span));
    lanes.addEventListener("pointerleave", () => this.say(this.span));
    lanes.addEventListener("wheel", (event) => {
      if (Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      this.show(this.from + (event.deltaX / byId("axis").clientWidth) * this.width, this.width);
    });
  }
}
