// The scripts are joined into one module. A log's text reaches the page only as text nodes.

// A file holds its run. A served page has null here, and asks.
const embedded = JSON.parse(document.getElementById("data").textContent);
const isServed = embedded === null;

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

// Makes these the children, touching only what differs, so that a selection or a scroll survives.
function place(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  return parent;
}

function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { onclick });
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
  (session.named && ownName(session)) || session.title || session.label || opening(session) || session.id.slice(-12);

// An import names a session by an id, and its sub-agents by longer ones. Their words tell them apart better.
function ownName(session) {
  const isId = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/i.test(session.label);
  const isPath = session.origin === "spawn" && session.label.includes("/");
  return isId || isPath ? session.title || opening(session) || session.label : session.label;
}

// A fork begins as its parent does.
const opening = ({ origin, preview }) => origin !== "fork" && preview;

const STATUS_TONES = new Map([
  ["running", "live"],
  ["due", "plain"],
  ["error", "error"],
  ["failed", "error"],
  ["dead", "error"],
  ["waiting", "plain"],
  ["unreadable", "error"],
]);
const STATUS_WORDS = new Map([
  ["due", "waiting to run"],
  ["dead", "its worker died"],
]);

function statusBadge({ status }) {
  if (!status || status === "completed" || status === "idle") return null;
  return badge(STATUS_WORDS.get(status) ?? status, STATUS_TONES.get(status) ?? "warn");
}

function notify(text) {
  Object.assign(byId("notice"), { textContent: text ?? "", hidden: !text });
}
