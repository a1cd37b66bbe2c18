// The figures of a run and of a session. Times are those of the bars, so that the two agree.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const timeIn = (spans, kind) => sum(spans.filter((span) => span.kind === kind).map((span) => span.end - span.start));

function tokenFacts(sessions) {
  const count = (name) => sum(sessions.map((session) => session.stats.usage[name]));
  const cached = count("cache_read_tokens") + count("cache_write_tokens");
  return `${number(count("input_tokens"))} in, ${cached ? `${number(cached)} cache, ` : ""}${number(count("output_tokens"))} out`;
}

function showTotals(chosen) {
  const { sessions } = run;
  const [root, spans] = [sessions[0], sessions.flatMap((session) => session.spans)];
  const total = (name) => sum(sessions.map((session) => session.stats[name]));
  const time = (kind) => (sessions.every((session) => session.isWhole) ? duration(timeIn(spans, kind)) : "…");
  const failed = total("tool_calls_error");
  document.title = `${nameOf(root)} · tether-actors`;
  byId("run-name").textContent = nameOf(root);
  byId("run-facts").textContent = facts(counted(sessions.length, "session"), dateAndClock(root.created));
  const figures = [
    ["Tokens", number(sum(sessions.map((session) => session.stats.usage.total_tokens))), tokenFacts(sessions)],
    ["Model time", time("model"), counted(total("steps"), "step")],
    ["First token", total("ttft_steps") ? duration(total("ttft_ms") / total("ttft_steps")) : "–", "mean"],
    ["Tool time", time("tool"), facts(counted(total("tool_calls"), "call"), failed && `${number(failed)} failed`)],
  ];
  const figure = ([name, value, detail]) => {
    const parts = element("dd", "", element("b", "", value), element("span", "quiet", detail));
    return element("div", "", element("dt", "quiet", name), parts);
  };
  place(byId("totals"), figures.map(figure));
  const problems = sum(sessions.map((session) => session.problems.length));
  Object.assign(byId("next-problem"), { textContent: `${counted(problems, "problem")} ↓`, hidden: !problems });
  if (chosen) showFacts(chosen);
}

function showFacts(session) {
  const { stats, spans } = session;
  const time = (name, kind) => session.isWhole && timeIn(spans, kind) && `${name} ${duration(timeIn(spans, kind))}`;
  byId("session-name").textContent = nameOf(session);
  byId("session-facts").textContent = facts(
    session.title !== nameOf(session) && session.title,
    session.id.slice(-12),
    stats.turns && counted(stats.turns, "turn"),
    time("model", "model"),
    time("tools", "tool"),
    stats.usage.total_tokens && `tokens ${tokenFacts([session])}`,
  );
}
