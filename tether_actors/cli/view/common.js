// The scripts are joined into one module. A log's text reaches the page only as text nodes.

const run = JSON.parse(document.getElementById("data").textContent);
const sessionsById = new Map(run.sessions.map((session) => [session.id, session]));

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const badge = (text, tone = "plain") => element("span", `badge ${tone}`, text);

const number = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const facts = (...parts) => parts.filter(Boolean).join(" · ");

function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${+(ms / 1000).toFixed(2)} s`;
  const seconds = Math.round(ms / 1000);
  const [size, unit, lesser, lesserUnit] =
    seconds < 3600
      ? [60, "min", 1, "s"]
      : seconds < 86_400
        ? [3600, "h", 60, "min"]
        : [86_400, "d", 3600, "h"];
  const rest = Math.floor((seconds % size) / lesser);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${lesserUnit}` : ""}`;
}

function timeFormat(options) {
  const { format } = new Intl.DateTimeFormat(undefined, { ...options, hourCycle: "h23" });
  // A log's times may lie beyond what a Date holds.
  return (ms) => (Number.isNaN(new Date(ms).getTime()) ? `@${ms}` : format(ms));
}

const clock = timeFormat({ timeStyle: "medium" });
const dateAndClock = timeFormat({ dateStyle: "medium", timeStyle: "medium" });

const nameOf = (session) =>
  (session.named && session.label) || session.title || session.label || session.id.slice(-12);

function statusBadge({ status }) {
  if (!status || status === "completed") return null;
  return badge(status, status === "error" || status === "unreadable" ? "error" : "warn");
}
