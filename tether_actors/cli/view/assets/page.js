// Joins the parts: the address, the updates and the keys.

const conversation = new Conversation(byId("conversation"), { jump, request: showRequest });
const timeline = new Timeline((session, span) => go(session, { seq: span?.seq, span }));
const finder = new Finder();
const modes = [...document.getElementsByName("mode")];
const { style } = document.documentElement;
let watch = null;
// A place in the address whose session or message has not come yet.
let awaited = null;

const chosenMode = () => modes.find((mode) => mode.checked).value;

function writeAddress(isNewPlace) {
  const { session, seq, mode } = conversation;
  if (!session) return;
  const parts = { at: seq, view: mode === "seen" && mode, theme: style.colorScheme };
  const given = Object.entries(parts).filter(([, value]) => value || value === 0);
  const address = [`#${session.id}`, ...given.map((pair) => pair.join("="))].join("&");
  if (address !== location.hash) history[isNewPlace ? "pushState" : "replaceState"](null, "", address);
}

function show(session, { seq, span, mode = chosenMode(), ...how }) {
  for (const each of modes) each.checked = each.value === mode;
  if (session !== conversation.session || mode !== conversation.mode) conversation.show(session, mode);
  showFacts(session);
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
}

function arrive() {
  const session = run.byId.get(awaited?.id);
  if (!session) return;
  const isThere = awaited.seq === undefined || session.isWhole || session.derived.bySeq.has(awaited.seq);
  show(session, { ...awaited, seq: isThere ? awaited.seq : undefined, block: "center" });
  if (isThere) awaited = null;
}

function take(update) {
  if (update.notice) return notify(update.notice);
  const hasChanged = run.merge(update);
  const { session } = conversation;
  if (hasChanged) {
    document.body.classList.remove("home");
    timeline.refresh();
    showTotals(session);
  }
  if (session && hasChanged && [session.id, session.shared && session.parent].includes(update.id)) conversation.refresh();
  else if (session && hasChanged && update.parent === session.id) conversation.refresh();
  else if (session?.id === update.id) conversation.refreshTail();
  arrive();
}

function leaveRun() {
  watch?.close();
  [watch, run, conversation.session, timeline.isFitted] = [null, new Run(), null, true];
  document.body.classList.add("home");
}

async function watchRunOf(wanted) {
  try {
    const { session, root } = await ask("root", { session: wanted.id });
    if (awaited !== wanted) return;
    leaveRun();
    [awaited.id, watch] = [session, new Watch(root, take)];
  } catch (error) {
    if (awaited !== wanted) return;
    leaveRun();
    notify(error.message);
    finder.open(!isNarrow());
  }
}

function readAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const [id] = parts.keys();
  const seq = /^\d+$/.test(parts.get("at")) ? Number(parts.get("at")) : undefined;
  if (["light", "dark"].includes(parts.get("theme"))) style.colorScheme = parts.get("theme");
  awaited = { id, seq, mode: parts.get("view") === "seen" ? "seen" : "said" };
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
  const isTyping = event.target.matches("input:not([type=radio]), select, dialog *");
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
byId("modes").onchange = changeMode;
byId("conversation").addEventListener("click", () => writeAddress(false));
addEventListener("hashchange", readAddress);

if (isServed) {
  byId("find").textContent = "Sessions";
  leaveRun();
  finder.open(!isNarrow());
  setInterval(() => {
    if (document.hidden || !run.sessions.some((session) => session.isRunning)) return;
    timeline.refresh();
    showTotals(conversation.session);
  }, 500);
} else {
  for (const update of embedded) run.merge(update);
  timeline.refresh();
  showTotals();
}
readAddress();
