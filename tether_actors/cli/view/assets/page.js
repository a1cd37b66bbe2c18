// Joins the parts: the address, the updates and the keys.

const conversation = new Conversation(byId("conversation"), { jump, request: showRequest });
const timeline = new Timeline((session, span) => go(session, { seq: span?.seq, span }));
const finder = new Finder(writeAddress);
const operatorConsole = new Console();
const modes = [...document.getElementsByName("mode")];
const { style } = document.documentElement;
let watch = null;
// A place in the address whose session or message has not come yet.
let awaited = null;

const chosenMode = () => modes.find((mode) => mode.checked).value;

function addressOf(id, seq, mode, root) {
  const order = byId("order").value;
  const lanes = byId("overview").classList.contains("tall") && "tall";
  const parts = { at: seq, run: root, view: mode === "seen" && mode, theme: style.colorScheme, order: order !== "tree" && order, lanes };
  const given = Object.entries(parts).filter(([, value]) => value || value === 0);
  const rest = String(new URLSearchParams([...given, ...finder.parameters]));
  return `#${encodeURIComponent(id)}${rest && `&${rest}`}`;
}

function writeAddress(isNewPlace) {
  const { session, seq, mode } = conversation;
  // A fork is a run of its own, unless the address names the one in which it was chosen.
  const [root] = run.sessions;
  const isFork = session && isServed && !run.spawnedFrom(root).includes(session);
  const address = session ? addressOf(session.id, seq, mode, isFork && root.id) : addressOf(awaited?.id ?? "", awaited?.seq, awaited?.mode, awaited?.root);
  if (address !== (location.hash || "#")) history[isNewPlace ? "pushState" : "replaceState"](null, "", address);
  rememberScroll();
}

// Browsers limit how often the history may be written.
function rememberScroll() {
  clearTimeout(rememberScroll.timer);
  rememberScroll.timer = setTimeout(() => {
    if (awaited?.id) return;
    history.replaceState({ list: byId("found").scrollTop, conversation: conversation.session && conversation.scroll }, "");
  }, 150);
}

function show(session, { seq, span, mode = chosenMode(), ...how }) {
  for (const each of modes) each.checked = each.value === mode;
  if (session !== conversation.session || mode !== conversation.mode) conversation.show(session, mode);
  showFacts(session);
  operatorConsole.show(session);
  finder.choose(session.id);
  timeline.select(session, span);
  if (seq !== undefined) conversation.goTo(seq, how);
}

function go(session, where = {}) {
  const isNewPlace = where.isNewPlace || session !== conversation.session;
  awaited = null;
  notify(null);
  show(session, where);
  writeAddress(isNewPlace);
}

function jump(session, seq, mode) {
  go(session, { seq, mode, focus: true, block: "center", isNewPlace: true });
}

function nextProblem() {
  const [session, seq] = run.nextProblem(conversation.session, conversation.seq ?? -1) ?? [];
  if (session) go(session, { seq, focus: true, mode: session.derived.visible.has(seq) ? chosenMode() : "said" });
}

function changeMode() {
  const focus = byId("conversation").contains(document.activeElement);
  go(conversation.session, { seq: conversation.follows ? undefined : conversation.place, focus, block: "start" });
}

function changeTheme() {
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  writeAddress(false);
  finder.draw();
}

// Once chosen, a theme outlasts Back and Forward, whose addresses may name another.
function keepTheme(named) {
  if (!style.colorScheme && ["light", "dark"].includes(named)) style.colorScheme = named;
  if (!style.colorScheme || style.colorScheme === named) return;
  const rest = (location.hash || "#").replace(/&theme=[^&]*/, "");
  history.replaceState(history.state, "", `${rest}&theme=${style.colorScheme}`);
}

function makeLanesTall(isTall) {
  byId("taller").ariaPressed = byId("overview").classList.toggle("tall", isTall);
}

function arrive() {
  const session = run.byId.get(awaited?.id);
  if (!session) return;
  const needed = [awaited.seq, awaited.scroll?.seq].filter((seq) => seq !== undefined);
  const isThere = session.isWhole || needed.every((seq) => session.derived.bySeq.has(seq));
  show(session, { ...awaited, seq: isThere ? awaited.seq : undefined, block: "center", words: wordsOf(finder.text) });
  if (!isThere) return;
  if (awaited.scroll) conversation.scroll = awaited.scroll;
  awaited = null;
}

// After a deletion the run is read afresh, since what is left of it may be another run.
function takeMembers({ members, source }) {
  const ids = new Set(members);
  if (ids.size === 0 || run.sessions.some(({ id }) => !ids.has(id))) {
    leaveRun();
    return setTimeout(readAddress, RECONNECT_MS);
  }
  run.source = source;
  if (conversation.session?.inherited) conversation.refresh();
}

function take(update) {
  if (update.notice) return notify(update.notice);
  if (update.members) return takeMembers(update);
  const known = run.byId.get(update.id);
  if (known && known.erasure !== update.erasure) {
    closeCopies();
    if (byId("request").open) byId("request").reload();
  }
  const hasChanged = run.merge(update);
  const { session } = conversation;
  if (hasChanged) {
    document.body.classList.remove("home");
    timeline.refresh();
    showTotals(session);
  }
  if (session) {
    const isRelated = [session.id, session.parent].includes(update.id) || update.parent === session.id;
    if (hasChanged && (isRelated || session.derived !== conversation.maker.derived)) conversation.refresh();
    else if (session.id === update.id) conversation.refreshTail();
    operatorConsole.show(session);
  }
  arrive();
}

// These hold a copy of what may have been erased.
function closeCopies() {
  for (const id of ["raw", "picture"]) byId(id).close();
  for (const id of ["raw-body", "picture", "request-body"]) byId(id).replaceChildren();
}

function leaveRun() {
  watch?.close();
  [watch, run, conversation.session, timeline.isFitted] = [null, new Run(), null, true];
  document.body.classList.add("home");
  document.title = "tether-actors";
  closeCopies();
  byId("request").close();
  place(conversation.column, []);
  for (const id of ["lanes", "standing", "run-name", "session-name", "session-facts"]) byId(id).replaceChildren();
}

async function watchRunOf(wanted) {
  try {
    const { session, root } = await ask("root", { session: wanted.id, run: wanted.root ?? "" });
    if (awaited !== wanted) return;
    leaveRun();
    notify(null);
    [awaited.id, watch] = [session, new Watch(root, take)];
  } catch (error) {
    if (awaited !== wanted) return;
    leaveRun();
    notify(error.message);
    // The server, the store or the session may come back.
    setTimeout(() => awaited === wanted && watchRunOf(wanted), REFRESH_MS);
  }
}

function readAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const [id] = /^#[^&]/.test(location.hash) ? parts.keys() : [];
  clearTimeout(rememberScroll.timer);
  const seq = /^\d+$/.test(parts.get("at")) ? Number(parts.get("at")) : undefined;
  keepTheme(parts.get("theme"));
  makeLanesTall(parts.get("lanes") === "tall");
  awaited = { id, seq, root: parts.get("run"), mode: parts.get("view") === "seen" ? "seen" : "said", scroll: history.state?.conversation };
  byId("order").value = Object.hasOwn(LANE_WEIGHTS, parts.get("order")) ? parts.get("order") : "tree";
  finder.restore(parts, history.state?.list);
  if (!isServed && finder.text && !isNarrow()) finder.open(true);
  if (run.sessions.length > 0) timeline.refresh();
  notify(null);
  if (run.byId.has(id)) arrive();
  else if (!isServed) {
    if (id) notify(`This page has no session ${id}. Here is its first.`);
    awaited = { id: run.sessions[0].id, mode: "said" };
    arrive();
  } else if (id) watchRunOf(awaited);
  else {
    leaveRun();
    finder.open(true);
  }
}

function search() {
  finder.open(true);
  byId("words").focus();
}

const KEYS = new Map([
  ["j", () => (conversation.step(1), writeAddress(false))],
  ["k", () => (conversation.step(-1), writeAddress(false))],
  ["e", nextProblem],
  ["m", () => modes.find((mode) => !mode.checked).click()],
  ["s", () => timeline.focus()],
  ["f", () => timeline.fold(byId("fold").ariaExpanded === "true")],
  ["t", changeTheme],
  ["/", search],
  ["+", () => timeline.zoom(2)],
  ["=", () => timeline.zoom(2)],
  ["-", () => timeline.zoom(0.5)],
  ["0", () => timeline.zoom(0)],
  ["?", () => byId("keys").togglePopover()],
]);

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=radio]), select, textarea, dialog *");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.altKey || event.ctrlKey || event.metaKey || !KEYS.has(event.key)) return;
  event.preventDefault();
  if (conversation.session || "t/?".includes(event.key)) KEYS.get(event.key)();
});
const BUTTONS = { theme: "t", fold: "f", "next-problem": "e", "zoom-in": "+", "zoom-out": "-", "zoom-fit": "0" };
for (const [id, key] of Object.entries(BUTTONS)) byId(id).onclick = KEYS.get(key);
byId("find").onclick = () => (document.body.classList.contains("finding") ? finder.open(false) : search());
byId("done").onclick = () => finder.open(false);
byId("latest").onclick = () => conversation.toEnd();
byId("picture").onclick = () => byId("picture").close();
byId("close-request").onclick = () => byId("request").close();
byId("close-raw").onclick = () => byId("raw").close();
byId("show-sessions").onclick = () => finder.open(true);
byId("order").onchange = () => (timeline.refresh(), writeAddress(false), finder.draw());
byId("taller").onclick = () => (makeLanesTall(byId("taller").ariaPressed !== "true"), writeAddress(false), finder.draw());
for (const id of ["found", "conversation"]) byId(id).addEventListener("scroll", rememberScroll);
byId("modes").onchange = changeMode;
byId("conversation").addEventListener("click", () => writeAddress(false));
addEventListener("hashchange", readAddress);

if (isServed) {
  byId("find").textContent = "Sessions";
  leaveRun();
  finder.scroll = history.state?.list;
  finder.open(!isNarrow());
  setInterval(() => {
    if (document.hidden || watch?.isLost || !run.sessions.some((session) => session.isRunning)) return;
    timeline.refresh();
    showTotals(conversation.session);
  }, 500);
} else {
  for (const update of embedded) run.merge(update);
  run.source = embedded[0].source;
  timeline.refresh();
  showTotals();
}
readAddress();
