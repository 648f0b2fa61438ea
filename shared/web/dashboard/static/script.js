// Keeps the page's live part current, and sends what a button describes to the API.

const REFRESH_EVERY = 2000;
const TIMEOUT = 8000 + 2 * Math.ceil(performance.now()); // longer for a page that was slow to load
const REACTION_TIME = 700; // a click this soon after a button has changed was meant for what was there before
const AIMING_TIME = 3000;
const BUTTONS = "button[data-request]";

const [live, stale, notice] = ["live", "stale", "notice"].map((id) => document.getElementById(id));
const csrf = document.querySelector("meta[name=csrf]");
const holds = new WeakMap();
let noticeTimer;
let refreshes = 0;
let pointerMovedAt = -Infinity;

// Refreshing

async function refresh({ unlessAiming = false } = {}) {
  const ours = ++refreshes;
  try {
    const response = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(TIMEOUT) });
    if (response.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // Signing in again, in any tab, changes the token and the page's top.
    if (response.ok) csrf.content = page.querySelector("meta[name=csrf]").content;
    if (ours !== refreshes) return; // a later one has the newer page
    if (response.redirected) history.replaceState(null, "", response.url);
    if (response.ok) morph(document.getElementById("top"), page.getElementById("top"));
    if (!(unlessAiming && isAimingAtARow())) show(page.getElementById("live"));
    stale.hidden = true;
  } catch {
    if (ours === refreshes) stale.hidden = false;
  }
}

function isAimingAtARow() {
  return performance.now() - pointerMovedAt < AIMING_TIME && live.querySelector("table:hover");
}

// A button that is new, has moved or now means something else is held for a moment.
function show(fresh) {
  const describe = (button) => `${Math.round(button.getBoundingClientRect().top)} ${button.dataset.body}`;
  const before = new Map([...live.querySelectorAll(BUTTONS)].map((button) => [button, describe(button)]));
  morph(live, fresh);
  const changed = [...live.querySelectorAll(BUTTONS)].filter((button) => before.get(button) !== describe(button));
  for (const button of changed) setTimeout(hold(button), REACTION_TIME);
}

// Changes only what differs and moves no node that stays, so that focus, a selection and a click in progress survive.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.attributes) return void (old.nodeValue = fresh.nodeValue);
  if (holds.get(old)) fresh.ariaDisabled = "true";
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);

  const kind = (node) => node.id || `${node.nodeName} ${node.classList?.[0]}`;
  const rest = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    // Text matches only in place: to reach a later one, the elements between would have to go.
    const index = (child.attributes ? rest : rest.slice(0, 1)).findIndex((node) => kind(node) === kind(child));
    if (index < 0) {
      old.insertBefore(child, rest[0] ?? null);
    } else {
      rest.splice(0, index).forEach((node) => node.remove());
      morph(rest.shift(), child);
    }
  }
  rest.forEach((node) => node.remove());
}

// Acting

// Makes the button ignore clicks until the returned function is called. `disabled` would take the focus from it.
function hold(button) {
  const count = (change) => {
    holds.set(button, (holds.get(button) ?? 0) + change);
    button.ariaDisabled = holds.get(button) ? "true" : null;
  };
  count(+1);
  return () => count(-1);
}

// Every second part is a command in backticks.
function tell(text, failed = false) {
  const parts = failed ? text.split(/`((?:geoblob |--)[^`]+)`/) : [text];
  const asCode = (textContent) => Object.assign(document.createElement("code"), { textContent });
  notice.replaceChildren(...parts.map((part, index) => (index % 2 ? asCode(part) : part)));
  notice.classList.toggle("failed", failed);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), failed ? 15000 : 8000);
}

// Returns the answer's JSON, with `ok` and `status`.
async function send(request, body) {
  const [method, address] = request.split(" ");
  const token = csrf.content;
  try {
    const response = await fetch(address, { method, body, headers: { "Geoblob-Csrf": token } });
    if (response.status === 403) {
      await refresh();
      if (csrf.content !== token) return send(request, body);
    }
    const answer = response.status === 204 ? {} : await response.json();
    return { ...answer, ok: response.ok, status: response.status };
  } catch {
    return { ok: false, detail: "The site did not answer." };
  }
}

async function act({ request, body, done, confirm: question, ifTaken, counted }) {
  if (question && !confirm(question)) return;
  let answer = await send(request, body);
  if (answer.code === "key_taken" && ifTaken) {
    if (!confirm(ifTaken)) return;
    answer = await send(request, JSON.stringify({ ...JSON.parse(body), replace: true }));
  }
  if (answer.ok && answer.expires_at && answer.url) return void prompt(done, answer.url);
  if (counted !== undefined && (answer.ok || answer.code === "key_taken")) tell(`${done}: ${tally(answer)}`);
  else tell(answer.ok ? done : answer.detail, !answer.ok);
  await refresh();
}

function countOf(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function tally({ count, conflict_count: taken }) {
  return `${countOf(count, "blob")}.${taken ? ` Left alone: ${countOf(taken, "key")} with a new blob.` : ""}`;
}

async function signOut({ request }) {
  const answer = await send(request);
  if (answer.ok || answer.status === 401) location.assign(document.querySelector(".brand").href);
  else tell(`You are still signed in. ${answer.detail}`, true);
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest(BUTTONS);
  if (!button || event.detail > 1) return;
  if (holds.get(button)) {
    if (!notice.textContent) tell("The page has just changed, or is still busy. Look, and press again.");
    return;
  }
  const release = hold(button);
  await (button.id === "logout" ? signOut : act)({ ...button.dataset });
  release();
});

document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.matches(BUTTONS)) event.preventDefault();
});
document.addEventListener("pointermove", () => (pointerMovedAt = performance.now()));

// A still page was too much work to make again and again, and says from when it is.
const isWatched = () => !document.hidden && !("still" in live.dataset);
document.addEventListener("visibilitychange", () => isWatched() && refresh());

// A page that is slow to make, such as a search among millions, is asked for less often.
(async () => {
  let took = 0;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(REFRESH_EVERY, 2 * took)));
    const started = performance.now();
    if (isWatched()) await refresh({ unlessAiming: true });
    took = performance.now() - started;
  }
})();
