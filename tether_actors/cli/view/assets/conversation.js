// One session's rows, and the reader's place among them.

const ROWS_A_CHUNK = 50;
const MOST_INHERITED_ROWS_LEFT_OPEN = 8;
const NEAR_THE_END = 60;

class Conversation {
  constructor(pane, actions) {
    Object.assign(this, { pane, actions, rows: [], tail: element("div", "tail"), column: element("div", "column") });
    pane.append(this.column);
    pane.addEventListener("focusin", ({ target }) => {
      const row = target.closest(".row");
      if (row?.seq !== undefined && row !== this.current) this.mark(row, row);
    });
    // Only the reader's own scrolling lets go of the end; rows that take their true heights do not.
    for (const type of ["wheel", "touchmove", "pointerdown", "keydown"]) {
      pane.addEventListener(type, () => (this.touchedAt = performance.now()), { passive: true });
    }
    pane.addEventListener("scroll", () => {
      const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_THE_END;
      if (performance.now() - this.touchedAt < 1000) [this.touchedAt, this.follows] = [performance.now(), isAtEnd];
      byId("latest").hidden = !isServed || isAtEnd || this.follows;
    });
    new ResizeObserver(() => this.follows && this.toEnd()).observe(this.column);
  }

  show(session, mode) {
    Object.assign(this, { session, mode, built: new Map(), boxes: new Map(), follows: isServed });
    this.mark(null, null);
    this.refresh();
    if (!isServed) this.pane.scrollTop = 0;
  }

  refresh() {
    const { session, mode } = this;
    const { items, bySeq, projected, results } = session.derived;
    const isSaid = mode === "said" || session.status === "unreadable";
    const shown = isSaid ? items : session.seen.map((seq) => projected.get(seq) ?? bySeq.get(seq)).filter(Boolean);
    this.maker = new Rows(session, mode, isSaid ? results : pairCalls(shown), this.actions);
    this.callers = new Map();
    for (const item of shown.filter((each) => each.role)) {
      for (const call of callsOf(item)) this.callers.set(this.maker.results.get(call)?.seq, item.seq);
    }
    const anchor = this.follows ? null : this.topRow();
    const [seq, top] = [this.seq, anchor?.getBoundingClientRect().top];
    const hasGrownAbove = this.rows.length > 0 && shown[0]?.seq !== this.firstSeq;
    this.firstSeq = shown[0]?.seq;
    this.rows = shown.filter((item) => !this.callers.has(item.seq)).map((item) => this.row(item));
    const earlier = !session.isWhole && element("p", "empty quiet", "Loading earlier messages…");
    place(this.column, [earlier, ...this.groups(), this.tail].filter(Boolean));
    this.refreshTail();
    if (this.current && !this.current.isConnected) this.mark(...this.find(seq));
    if (anchor?.isConnected && hasGrownAbove) {
      this.settle(() => (this.pane.scrollTop += anchor.getBoundingClientRect().top - top));
    }
  }

  refreshTail() {
    const rows = this.maker.tail();
    const empty = this.rows.length + rows.length === 0 && element("p", "empty quiet", "There are no messages.");
    place(this.tail, empty ? [empty] : rows);
    if (this.follows) this.toEnd();
  }

  row(item) {
    const [inputs, known] = [this.maker.inputs(item), this.built.get(item.seq)];
    if (known?.inputs.every((each, index) => each === inputs[index])) return known.row;
    this.built.set(item.seq, { inputs, row: this.maker.build(item) });
    return this.built.get(item.seq).row;
  }

  // Runs of inherited rows are set apart. Only the chunks on screen are laid out.
  groups() {
    const box = (key, make) => this.boxes.get(key) ?? this.boxes.set(key, make()).get(key);
    const runs = [];
    for (const row of this.rows) {
      const inherited = row.seq < this.session.inherited;
      if (runs.at(-1)?.inherited !== inherited) runs.push({ inherited, rows: [] });
      runs.at(-1).rows.push(row);
    }
    return runs.flatMap(({ inherited, rows }) => {
      const chunks = [];
      for (let at = 0; at < rows.length; at += ROWS_A_CHUNK) {
        chunks.push(place(box(rows[at].seq, () => element("div")), rows.slice(at, at + ROWS_A_CHUNK)));
        chunks.at(-1).classList.toggle("chunk", at + ROWS_A_CHUNK < rows.length);
      }
      if (!inherited) return chunks;
      const parent = run.byId.get(this.session.parent) ?? run.source;
      const name = parent && element("bdi", "", nameOf(parent));
      const isInReach = parent && (isServed || run.byId.has(parent.id));
      const link = isInReach && Object.assign(element("a", "", name), { href: addressOf(parent.id) });
      const from = link || name || "a session that is not in the store";
      const summary = element("summary", "", "Inherited from ", from, ` · #${rows[0].seq} to #${rows.at(-1).seq}`);
      const open = rows.length <= MOST_INHERITED_ROWS_LEFT_OPEN;
      const group = box(`inherited ${rows[0].seq}`, () => Object.assign(element("details", "inherited"), { open }));
      return place(group, [summary, ...chunks]);
    });
  }

  // Found by the chunk, since asking a row that is off screen for its place would lay it out.
  topRow() {
    const { top } = this.pane.getBoundingClientRect();
    const isBelow = (node) => node.getBoundingClientRect().bottom > top + 8;
    const chunk = [...new Set(this.rows.map((row) => row.parentNode))].find((each) => each?.checkVisibility() && isBelow(each));
    return [...(chunk?.children ?? [])].find(isBelow);
  }

  // The seq that the reader is at: the marked one if it is in sight, or else the one at the top.
  get place() {
    return this.isInSight(this.target) ? this.seq : this.topRow()?.seq;
  }

  isInSight(node) {
    const [box, pane] = [node, this.pane].map((each) => each?.getBoundingClientRect());
    return box && box.bottom > pane.top && box.top < pane.bottom;
  }

  get seq() {
    return this.target?.seq;
  }

  mark(row, target) {
    for (const node of [this.current, this.target]) node?.classList.remove("current");
    [this.current, this.target] = [row, target];
    for (const node of [row, target]) node?.classList.add("current");
  }

  // The row that holds a seq, or else the nearest; and the part of it that is meant.
  find(seq) {
    const own = this.callers.get(seq) ?? seq;
    const nearer = (best, next) => (Math.abs(next.seq - own) < Math.abs(best.seq - own) ? next : best);
    const row = this.rows.length > 0 ? this.rows.reduce(nearer) : null;
    return [row, [...(row?.querySelectorAll(".result") ?? [])].find((result) => result.seq === seq) ?? row];
  }

  // Chunks take their true heights only once they are on screen, so a scroll is made again.
  settle(scroll, frames = 3) {
    this.settling = scroll;
    scroll();
    if (frames) requestAnimationFrame(() => this.settling === scroll && this.settle(scroll, frames - 1));
  }

  goTo(seq, { focus = false, block = "nearest", words = [] } = {}) {
    const [row, target] = this.find(this.mode === "seen" ? this.session.standIn(seq) : seq);
    if (!row) return;
    const group = row.closest(".inherited");
    if (group) group.open = true;
    this.follows = false;
    this.mark(row, target);
    if (focus) row.focus({ preventScroll: true });
    const found = markWords(target, words);
    // The whole row if it fits, and in any case the start of the part that is meant.
    this.settle(() => {
      row.scrollIntoView({ block });
      target.scrollIntoView({ block: target.offsetHeight > this.pane.clientHeight - 48 ? "start" : "nearest" });
      const [box, pane] = [found, this.pane].map((each) => each?.getBoundingClientRect());
      if (box && (box.top < pane.top || box.bottom > pane.bottom)) this.pane.scrollTop += box.top - pane.top - pane.height / 2;
    });
  }

  // Where the reader has scrolled to, in a form that outlasts a reload.
  get scroll() {
    const row = !this.follows && this.topRow();
    return row ? { seq: row.seq, offset: row.getBoundingClientRect().top - this.pane.getBoundingClientRect().top } : null;
  }

  set scroll({ seq, offset }) {
    const [row] = this.find(seq);
    if (!row) return;
    this.follows = false;
    this.settle(() => (this.pane.scrollTop += row.getBoundingClientRect().top - this.pane.getBoundingClientRect().top - offset));
  }

  step(by) {
    const inSight = this.follows ? this.rows.at(-1) : this.topRow();
    const row = this.isInSight(this.current) ? this.rows[clamp(this.rows.indexOf(this.current) + by, 0, this.rows.length - 1)] : inSight;
    if (row) this.goTo(row.seq, { focus: true });
  }

  toEnd() {
    [this.follows, this.settling, byId("latest").hidden] = [true, null, true];
    this.pane.scrollTop = this.pane.scrollHeight;
  }
}
