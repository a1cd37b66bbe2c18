// How the chosen session stands, and what an operator can do about it.

const canControl = document.body.dataset.access === "control";
const SHIFTING_MS = 800;
const STOPPABLE = ["running", "due", "waiting", "parked", "paused", "dead"];

const input = (label, properties = {}, tag = "input") =>
  Object.assign(element(tag), { ariaLabel: label, placeholder: label, ...properties });

// While one order is on its way no other is taken, and the second click of a double click is none.
function action(label, makeOrder, onDone) {
  const send = async (event) => {
    const order = event.detail < 2 && !byId("console").ariaBusy && makeOrder();
    if (!order) return;
    byId("console").ariaBusy = true;
    byId("outcome").textContent = "…";
    try {
      byId("outcome").textContent = (await tell(order)).outcome;
      onDone?.();
    } catch (error) {
      byId("outcome").textContent = `${error.status < 500 ? "Not done" : "It may not have been done"}: ${error.message}`;
    }
    // Its button may be about to go, and the keyboard's place with it.
    if (!onDone) byId("outcome").focus();
    byId("console").ariaBusy = null;
  };
  return button("", send, label);
}

// The Enter that ends the composing of a Chinese word is not meant for the page.
function pressOnEnter(field, target) {
  field.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing && field.value) target.click();
  };
}

function parkedCard(session, call) {
  const { key, name, waits_for, expires_at } = call;
  const expiry = expires_at && `until ${dateAndClock(expires_at)}`;
  const about = element("span", "quiet", facts(`awaits an ${waits_for}`, expiry, `in ${nameOf(session)}`));
  const card = element("div", "card warn", element("div", "title", element("b", "", spelled(name)), about));
  card.append(drawArguments(call.arguments, { isWhole: true }), folded("Raw", element("div", "code", spelled(call.arguments))));
  if (!canControl) return card;
  const text = input(waits_for === "approval" ? "Reason for a denial" : "The answer", { required: waits_for === "answer" });
  const decide = (label, verb) =>
    action(label, () => text.reportValidity() && { action: verb, key, text: text.value, arguments: call.arguments });
  const submit = waits_for === "approval" ? decide("Deny", "deny") : decide("Answer", "answer");
  pressOnEnter(text, submit);
  const controls =
    waits_for === "approval" ? [decide("Approve", "approve"), text, submit] : [text, submit, decide("Answer as an error", "fail")];
  card.append(element("div", "controls", controls));
  return card;
}

function budgetForm(session) {
  const limits = ["tokens", "steps"].map((name) =>
    input(`Most ${name}`, { type: "number", min: 0, placeholder: "no limit", value: session.budget?.[name] ?? "" }),
  );
  const makeOrder = () => {
    const [tokens, steps] = limits.map((limit) => (limit.value === "" ? null : Number(limit.value)));
    return limits.every((limit) => limit.reportValidity()) && { action: "budget", session: session.id, tokens, steps };
  };
  const submit = action("Set the budget", makeOrder);
  for (const limit of limits) pressOnEnter(limit, submit);
  const labelled = limits.map((limit) => element("label", "", element("span", "quiet", `${limit.ariaLabel} `), limit));
  const form = folded("Budget", element("p", "controls", labelled, submit));
  return Object.assign(form, { open: hasSpentItsBudget(session) });
}

function messageForm(session) {
  const text = input("A message", { rows: 1 }, "textarea");
  // The same draft has the same key, so that sending it again adds nothing.
  let key = null;
  text.oninput = () => (key = `page:${crypto.randomUUID()}`);
  const makeOrder = () => text.value.trim() && { action: "send", session: session.id, text: text.value, key };
  return element("div", "controls message", text, action("Send", makeOrder, () => (text.value = "")));
}

function describeBudget({ budget, spent }) {
  const used = (name) => budget[name] !== null && `${number(spent?.[name] ?? 0)} of ${number(budget[name])} ${name}`;
  return budget && facts(used("tokens"), used("steps"));
}

const hasSpentItsBudget = ({ budget, spent }) => ["tokens", "steps"].some((name) => (spent?.[name] ?? 0) >= (budget?.[name] ?? Infinity));

// The other sessions whose budgets hold this one up: those that it works for, and its paused sub-agents.
function spentBudgetsAround(session) {
  if (session.status !== "paused") return [];
  const below = run.spawnedFrom(session).filter((each) => each.status === "paused");
  const holdsItUp = (each) => below.includes(each) || run.spawnedFrom(each).includes(session);
  return run.sessions.filter((each) => each !== session && hasSpentItsBudget(each) && holdsItUp(each));
}

function spentBudgetLine(session) {
  const link = button("link", () => (location.hash = addressOf(session.id)), nameOf(session));
  return element("p", "reason warn", "The budget of ", link, ` is used up: ${describeBudget(session)}`);
}

class Console {
  // Kept for each session, so that a draft survives a look at another.
  messageForms = new Map();
  parts = new Map();
  cards = [];

  // When a card goes, another's button may move under the pointer, where a second click would press it.
  holdClicks() {
    byId("console").classList.add("shifting");
    clearTimeout(this.timer);
    this.timer = setTimeout(() => byId("console").classList.remove("shifting"), SHIFTING_MS);
  }

  // A part is built again only when what it shows has changed, so that typing and focus survive.
  show(session) {
    if (session.id !== this.id) byId("outcome").textContent = "";
    this.id = session.id;
    const kept = new Map();
    const part = (inputs, build) => {
      const key = JSON.stringify([session.id, inputs]);
      return kept.set(key, this.parts.get(key) ?? build()).get(key);
    };
    const line = (text, className = "quiet") => part(text, () => element("p", className, text));
    const { reason, status, timers = [], wake_at } = session;
    const retry = status === "waiting" && wake_at && `next try ${dateAndClock(wake_at)}`;
    const timer = ({ key, at, every, text }) =>
      line(facts(`Timer: ${dateAndClock(at)}`, every && `every ${duration(every)}`, key, text.slice(0, 120)));
    const cards = run.spawnedFrom(session).flatMap((each) =>
      (each.parked ?? []).map((call) => part([call, nameOf(each)], () => parkedCard(each, call))),
    );
    const lines = [
      reason && line(facts(reason.text, `since ${dateAndClock(reason.since)}`, retry), `reason ${STATUS_TONES.get(status) ?? "warn"}`),
      describeBudget(session) && line(`Budget: ${describeBudget(session)}`),
      ...spentBudgetsAround(session).map((each) => part([each.id, nameOf(each), describeBudget(each)], () => spentBudgetLine(each))),
      ...timers.map(timer),
    ];
    if (this.cards.some((card) => !cards.includes(card))) this.holdClicks();
    this.cards = cards;
    place(byId("standing"), [...lines, ...cards].filter(Boolean));
    const order = (label, verb) => part(verb, () => action(label, () => ({ action: verb, session: this.id, length: run.byId.get(this.id).length })));
    if (canControl && !this.messageForms.has(session.id)) this.messageForms.set(session.id, messageForm(session));
    const controls = canControl && [
      this.messageForms.get(session.id),
      ["failed", "waiting", "paused"].includes(status) && order("Retry", "retry"),
      run.spawnedFrom(session).some((each) => STOPPABLE.includes(each.status)) && order("Stop", "stop"),
      part(["budget", session.budget, hasSpentItsBudget(session)], () => budgetForm(session)),
    ];
    place(byId("actions"), (controls || []).filter(Boolean));
    this.parts = kept;
  }
}
