// Previews a restore to a time once, and carries it out when that is confirmed. It uses `send` of script.js.

const card = document.getElementById("restore");
const chosen = JSON.parse(card.dataset.body); // the preview and the restore both send this, and never read the form
const part = (id) => document.getElementById(id);
const ask = (more) => send("POST api/v1/trash/restore", JSON.stringify({ ...chosen, ...more }));
const element = (name, properties) => Object.assign(document.createElement(name), properties);
let step;

function enter(next) {
  step = next;
  for (const each of card.querySelectorAll("[data-step]")) each.hidden = !each.dataset.step.split(" ").includes(step);
}

// Escapes what the server's `printable` does.
function printable(key) {
  return key.replace(/(?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Co}\p{Zl}\p{Zp}]/gu, (character) => {
    const hex = character.codePointAt(0).toString(16);
    const [letter, digits] = hex.length <= 2 ? ["x", 2] : hex.length <= 4 ? ["u", 4] : ["U", 8];
    return `\\${{ "\n": "n", "\r": "r", "\t": "t" }[character] ?? letter + hex.padStart(digits, "0")}`;
  });
}

function keyItem(key) {
  const item = element("li");
  const href = `blob?${new URLSearchParams({ type: chosen.type, key })}`;
  item.append(element("a", { className: "key", href, textContent: printable(key) }));
  return item;
}

function report(answer) {
  for (const group of card.querySelectorAll("[data-list]")) {
    const [keys, count] = [answer[group.dataset.list], answer[group.dataset.count]];
    const more = count > keys.length ? [element("li", { textContent: `and ${countOf(count - keys.length, "more key")}` })] : [];
    group.hidden = !count;
    group.querySelector("strong").textContent = countOf(count, "key");
    group.querySelector("ul").replaceChildren(...keys.map(keyItem), ...more);
  }
  part("unchanged").textContent = countOf(answer.unchanged_count, "key");
  part("began").textContent = answer.began_at; // if the restore gives no answer, the preview's time undoes it
  part("undo").href = `restore?${new URLSearchParams({ type: chosen.type, prefix: chosen.prefix, at: answer.began_at })}`;
}

function fail(next, { detail }) {
  part("reason").textContent = detail;
  enter(next);
}

async function preview() {
  enter("previewing");
  const answer = await ask({ dry_run: true });
  if (!answer.ok) return fail("refused", answer);
  report(answer);
  enter(answer.count || answer.deleted_count ? "previewed" : "same");
}

function finish(answer) {
  report(answer);
  enter("done");
}

part("confirm").addEventListener("click", async () => {
  enter("running");
  const answer = await ask();
  if (!answer.ok) return fail("failed", answer);
  history.replaceState(answer, ""); // so that the way to undo it survives a reload
  finish(answer);
  part("undo").focus();
});

// A preview must not stand below a form that now says something else.
part("choice").addEventListener("input", () => (card.hidden = !["running", "done", "failed"].includes(step)));

part("local-time").textContent = new Date(chosen.as_of).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
card.hidden = false;
if (history.state) finish(history.state);
else preview();
