// Text, Markdown and pictures.

const PREVIEW = { lines: 14, characters: 1400 };
const PREVIEW_OF_INSTRUCTIONS = { lines: 3, characters: 300 };
const PICTURES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp"]);
const TAGS = new Set("p ul ol li blockquote hr pre code em strong s span table thead tbody tr th td".split(" "));

// Long text is folded in the middle if its end matters, as a traceback's does.
function prose(text, className = "text", preview = PREVIEW, keepsEnd = false) {
  const part = (words) => Object.assign(element("div", className, words), { dir: "auto" });
  const whole = (at) => (text.codePointAt(at - 1) > 0xffff ? at + 1 : at);
  const head = text.slice(0, preview.characters).split("\n", preview.lines).join("\n");
  const space = head.length === preview.characters ? head.lastIndexOf(" ") + 1 : 0;
  const cut = whole(space > head.length - 40 && space ? space : head.length);
  const tail = keepsEnd ? text.slice(-400).split("\n").slice(-4).join("\n") : "";
  const resume = whole(text.length - tail.length);
  if (resume < cut + 200) return part(text);
  // The browser's search looks inside a closed <details>, and opens it.
  const summary = element("summary", "", counted(resume - cut, "more character"));
  const more = element("details", "more", summary, part(text.slice(cut, resume)));
  return element("div", "", part(text.slice(0, cut)), more, tail && part(text.slice(resume)));
}

const withoutColours = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");

// Marks the words wherever they are in a node, opens what folds them away, and gives the first.
function markWords(node, words) {
  const [ranges, texts] = [[], document.createTreeWalker(node, NodeFilter.SHOW_TEXT)];
  while (words.length > 0 && texts.nextNode()) {
    const text = texts.currentNode;
    if (!text.parentElement.closest(".text, .code")) continue;
    for (const { index, 0: word } of text.data.matchAll(patternOf(words))) {
      ranges.push(new Range());
      ranges.at(-1).setStart(text, index);
      ranges.at(-1).setEnd(text, index + word.length);
      for (let fold = text; (fold = fold.parentElement.closest("details")); ) fold.open = true;
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges.slice(0, 1000)));
  return ranges[0];
}

const patternOf = (words) => new RegExp(`(${words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")).join("|")})`, "giu");

function markdown(node) {
  if (typeof node === "string") return node;
  const [tag, property, ...parts] = node;
  const children = parts.map(markdown);
  if (tag === "a" && /^https?:\/\//i.test(property)) {
    const link = { href: property, title: property, target: "_blank", rel: "noreferrer" };
    return Object.assign(element("a", "", children), link);
  }
  // The page has the first two levels of heading.
  if (/^h[1-6]$/.test(tag)) return element(`h${Math.min(6, +tag[1] + 2)}`, "", children);
  const made = element(TAGS.has(tag) ? tag : "span", tag === "span" && property, children);
  if (tag === "ol" && property !== null) made.start = property;
  if (tag === "a") made.title = property;
  return made;
}

const formatted = (tree) => Object.assign(element("div", "text markdown", tree.map(markdown)), { dir: "auto" });

const folded = (title, body) => element("details", "aside", element("summary", "", title), body);

function media(block, isOffloaded) {
  const mark = isOffloaded && badge("offloaded: the model is not sent it", "warn");
  const caption = element("figcaption", "quiet", facts(block.media_type, block.name, block.url, block.ref), " ", mark);
  if (!block.data || block.offloaded || !PICTURES.has(block.media_type)) return element("figure", "", caption);
  const src = `data:${block.media_type};base64,${block.data}`;
  const picture = () => Object.assign(element("img"), { loading: "lazy", alt: block.name ?? "", src });
  const enlarge = button("", () => place(byId("picture"), [picture()]).showModal(), picture());
  return element("figure", "", Object.assign(enlarge, { ariaLabel: "Enlarge the picture" }), caption);
}
