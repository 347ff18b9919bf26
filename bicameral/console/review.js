// A task's logged decisions and unlabelled texts, to be labelled one after another from the keyboard.

import { call, taskPath } from "./api.js";
import { byId, counted, fillSelect, labelText } from "./dom.js";
import { attempt, onSubmit } from "./forms.js";

const LOG_DAYS = 30;
const form = byId("review");
const { label, skip, more, log } = form.elements;
let task = null;
let onLabelled = null;
let queue = [];
let saved = 0;

export function openReview(opened, refresh) {
  [task, onLabelled, queue, saved] = [opened, refresh, [], 0];
  showFirst();
  if (task.source !== "folder") attempt(form, load);
}

async function load() {
  const { name } = task;
  const found = await call(taskPath(name));
  const waiting = found.log || found.texts ? (await call(taskPath(name, "review"))).decisions : [];
  if (name !== task.name) return;
  [task, queue] = [found, waiting];
  showFirst();
}

function showFirst() {
  const [first] = queue;
  const waiting = first ? `${queue.length} in the queue.` : "Nothing is waiting.";
  const off = "Keep the task's decisions, and the ones that it was unsure of wait here for a label.";
  const done = saved ? ` ${counted(saved, "label")} saved. Fit a new version to learn from them.` : "";
  byId("review-note").textContent = task.log || task.texts ? waiting + done : off;
  log.textContent = task.log ? "Stop keeping decisions" : `Keep decisions for ${LOG_DAYS} days`;
  more.hidden = !(task.log || task.texts) || Boolean(first);
  if (!first && byId("review-item").contains(document.activeElement)) more.focus();
  byId("review-item").hidden = !first;
  if (!first) return;
  byId("review-text").textContent = first.state;
  byId("review-about").textContent = [
    first.choice === null ? "It is from the unlabelled texts." : `The task said ${labelText(first.choice)}, at ${first.probability.toFixed(2)}.`,
    first.suggestion && `The model suggested ${labelText(first.suggestion)}.`,
    first.audit && "This is a random audit: if it is skipped, it counts as an error.",
  ].filter(Boolean).join(" ");
  label.multiple = task.kind === "multilabel";
  fillSelect(label, [...task.options, task.none_label].filter(Boolean));
  // A text that nothing has answered starts with no label, so that Enter cannot give it the first.
  label.required = !label.multiple;
  label.selectedIndex = -1;
  const given = [first.choice ?? first.suggestion].flat();
  for (const option of label.options) if (given.includes(option.value)) option.selected = true;
}

async function answer(fields) {
  const { name } = task;
  await call("v1/feedback", { body: { id: queue[0].id, ...fields } });
  if (name !== task.name) return;
  saved += "label" in fields;
  if (queue.length > 1) queue.shift();
  else await load();
  showFirst();
  if (queue.length) label.focus();
  onLabelled().catch(() => {}); // Only the count of rows, which must not hold up the next key.
}

onSubmit(form, () => answer({ label: label.multiple ? [...label.selectedOptions].map((one) => one.value) : label.value }));
skip.addEventListener("click", () => attempt(form, () => answer({ skip: true })));
more.addEventListener("click", () =>
  attempt(form, async () => {
    await load();
    if (queue.length) label.focus();
  }),
);
label.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== "Delete") return;
  event.preventDefault();
  if (event.repeat) return; // A key that is held down would label texts unread.
  if (event.key === "Enter") form.requestSubmit();
  else skip.click();
});
log.addEventListener("click", () =>
  attempt(form, async () => {
    if (task.log && !confirm("Delete the decisions that are kept, and keep no more?")) return;
    await call(taskPath(task.name), { method: "PUT", body: { log: task.log ? null : { days: LOG_DAYS } } });
    await load();
  }),
);
