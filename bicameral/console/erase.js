// Erases a customer's texts from every task, after showing what would go.

import { call } from "./api.js";
import { byId, counted } from "./dom.js";
import { attempt, onSubmit } from "./forms.js";

const form = byId("erase");
const { by, value, confirmed } = form.elements;

function erase(dryRun) {
  return call("v1/erase", { body: { [by.value]: value.value, dry_run: dryRun } }).catch((error) => {
    throw error.status === 400 ? Object.assign(error, { param: "value" }) : error;
  });
}

function counts({ rows, test_rows: tests, texts, decisions }) {
  return `${counted(rows, "row")}, ${counted(tests, "test row")}, ${counted(texts, "unlabelled text")} and ${counted(decisions, "logged decision")}`;
}

const listed = (versions) => versions.map((one) => `version ${one.version} of ${one.task}`).join(", ");

function say(text, mayErase = false) {
  byId("erased").textContent = text;
  confirmed.hidden = !mayErase;
}

form.addEventListener("input", () => say(""));
onSubmit(form, async () => {
  const asked = by.value + value.value;
  const found = await erase(true);
  if (asked !== by.value + value.value) return;
  if (!found.distinct_texts) return say("No task has such a text.");
  say(`This would erase ${counts(found)}.${found.versions.length ? ` They are in ${listed(found.versions)}.` : ""}`, true);
});
confirmed.addEventListener("click", () =>
  attempt(form, async () => {
    const gone = await erase(false);
    const learnt = ` To drop what was learnt from them too, fit again, and delete ${listed(gone.versions)}.`;
    value.value = "";
    value.focus();
    say(`Erased ${counts(gone)}.${gone.versions.length ? learnt : ""}`);
  }),
);
