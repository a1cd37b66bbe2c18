// A call's arguments: field by field, and an edit as a difference.

const EDITS = [
  ["old_string", "new_string"],
  ["old_str", "new_str"],
  ["oldText", "newText"],
];

// Characters that draw nothing or reorder their neighbours would have a person approve what they did not read.
// Line ends are spared, and so are the joiners that emoji and some scripts need.
const UNSEEN = /(?![\t\n]|\r(?:\n|$)|(?<=[^\p{ASCII}])[\u200c\u200d\ufe0f])[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const spelled = (text) => text.replace(UNSEEN, (each) => `⟦U+${each.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟧`);

// Numbers keep the digits that they were written with. A browser that cannot do that shows the text as it is.
function fieldsOf(text) {
  try {
    const value = JSON.parse(text, (_, each, context) => (typeof each === "number" ? JSON.rawJSON(context.source) : each));
    return text.trimStart().startsWith("{") && Object.keys(value).length > 0 ? value : null;
  } catch {
    return null;
  }
}

function difference(before, after, draw) {
  const [old, now] = [before.split("\n"), after.split("\n")];
  const most = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === now[head]) head += 1;
  while (head + tail < most && old.at(-1 - tail) === now.at(-1 - tail)) tail += 1;
  const part = (sign, className, lines) =>
    lines.length > 0 && element("div", className, draw(lines.map((line) => `${sign} ${line}`).join("\n")));
  return element(
    "div",
    "difference",
    part(" ", "quiet", old.slice(0, head)),
    part("-", "removed", old.slice(head, old.length - tail)),
    part("+", "added", now.slice(head, now.length - tail)),
    part(" ", "quiet", old.slice(old.length - tail)),
  );
}

// Codex writes an edit as a patch.
function patch(text, draw) {
  const runs = [];
  for (const line of text.split(/(?<=\n)/)) {
    const className = { "+": "added", "-": "removed" }[line[0]] ?? "";
    if (runs.at(-1)?.className !== className) runs.push({ className, lines: "" });
    runs.at(-1).lines += line;
  }
  return element("div", "difference", runs.map(({ className, lines }) => element("div", className, draw(lines))));
}

function drawFields(fields, draw) {
  const edit = EDITS.find((names) => names.every((name) => typeof fields[name] === "string")) ?? [];
  const isObject = (value) => value?.constructor === Object;
  const drawValue = (value) => {
    if (Array.isArray(value) && value.length > 0 && value.every(isObject)) return value.map((each) => drawFields(each, draw));
    return draw(typeof value === "string" && value ? value : JSON.stringify(value, null, isObject(value) ? 2 : 0));
  };
  const rows = Object.entries(fields)
    .filter(([name]) => !edit.includes(name))
    .map(([name, value]) => element("div", "field", element("span", "quiet", spelled(name)), drawValue(value)));
  return element("div", "fields", rows, edit.length > 0 && difference(fields[edit[0]], fields[edit[1]], draw));
}

function drawArguments(text, { isWhole = false } = {}) {
  const plain = (words) => (isWhole ? element("div", "code", spelled(words)) : prose(spelled(words), "code"));
  const draw = (words) => (words.startsWith("*** Begin Patch") ? patch(words, plain) : plain(words));
  const fields = fieldsOf(text);
  return fields ? drawFields(fields, draw) : draw(text);
}
