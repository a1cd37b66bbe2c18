// Joins the parts: the totals, the choice of session and of messages, and the keys.

const conversation = new Conversation(byId("conversation"));
const timeline = new Timeline(choose);
const modes = [...document.getElementsByName("mode")];

function tokenFacts({ usage }) {
  const cached = usage.cache_read_tokens + usage.cache_write_tokens;
  return `${number(usage.input_tokens)} in, ${cached ? `${number(cached)} cache, ` : ""}${number(usage.output_tokens)} out`;
}

function showTotals() {
  const {
    total,
    sessions: [root],
  } = run;
  document.title = `${nameOf(root)} · tether-actors`;
  byId("run-name").textContent = nameOf(root);
  byId("run-facts").textContent = facts(counted(run.sessions.length, "session"), dateAndClock(root.created));
  const figures = [
    ["Tokens", number(total.usage.total_tokens), tokenFacts(total)],
    ["Model time", duration(total.llm_ms), counted(total.steps, "step")],
    ["First token", total.ttft_steps ? duration(total.ttft_ms / total.ttft_steps) : "–", "mean"],
    [
      "Tool time",
      duration(total.tool_ms),
      facts(
        counted(total.tool_calls, "call"),
        total.tool_calls_error && `${number(total.tool_calls_error)} failed`,
      ),
    ],
  ];
  for (const [name, value, detail] of figures) {
    byId("totals").append(
      element(
        "div",
        "",
        element("dt", "quiet", name),
        element("dd", "", element("b", "", value), element("span", "quiet", detail)),
      ),
    );
  }
}

function showConversation(session) {
  conversation.show(session, modes.find((mode) => mode.checked).value);
  const { stats } = session;
  byId("session-name").textContent = nameOf(session);
  byId("session-facts").textContent = facts(
    session.id.slice(-12),
    stats.turns && counted(stats.turns, "turn"),
    stats.llm_ms && `model ${duration(stats.llm_ms)}`,
    stats.tool_calls && `tools ${duration(stats.tool_ms)}`,
    stats.usage.total_tokens && `tokens ${tokenFacts(stats)}`,
  );
  byId("next-problem").textContent = `${counted(conversation.problems.length, "problem")} ↓`;
  byId("next-problem").hidden = conversation.problems.length === 0;
}

function choose(session, span) {
  if (session !== conversation.session) showConversation(session);
  timeline.select(session, span);
  if (span) conversation.goTo(span.seq);
  history.replaceState(null, "", `#${session.id}`);
}

function changeMode() {
  const { session, current } = conversation;
  const hadFocus = byId("conversation").contains(document.activeElement);
  showConversation(session);
  if (current) conversation.goTo(current.seq);
  if (hadFocus) (conversation.current ?? byId("conversation")).focus({ preventScroll: true });
}

function changeTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

const KEYS = new Map([
  ["j", () => conversation.step(1)],
  ["k", () => conversation.step(-1)],
  ["e", () => conversation.nextProblem()],
  ["m", () => modes.find((mode) => !mode.checked).click()],
  ["s", () => timeline.focus()],
  ["t", changeTheme],
  ["+", () => timeline.zoom(2)],
  ["=", () => timeline.zoom(2)],
  ["-", () => timeline.zoom(0.5)],
  ["0", () => timeline.zoom(0)],
  ["?", () => byId("keys").togglePopover()],
]);

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || !KEYS.has(event.key)) return;
  event.preventDefault();
  KEYS.get(event.key)();
});
for (const [id, key] of Object.entries({
  theme: "t",
  "next-problem": "e",
  "zoom-in": "+",
  "zoom-out": "-",
  "zoom-fit": "0",
})) {
  byId(id).addEventListener("click", KEYS.get(key));
}
byId("modes").addEventListener("change", changeMode);

const chooseFromAddress = () => choose(sessionsById.get(location.hash.slice(1)) ?? run.sessions[0]);
addEventListener("hashchange", chooseFromAddress);
showTotals();
chooseFromAddress();
