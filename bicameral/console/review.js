// A task's logged decisions, to be labelled one after another from the keyboard.

import { call, taskPath } from "./api.js";
import { byId, counted, fillSelect } from "./dom.js";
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
  const waiting = found.log ? (await call(taskPath(name, "review"))).decisions : [];
  if (name !== task.name) return;
  [task, queue] = [found, waiting];
  showFirst();
}

function showFirst() {
  const [first] = queue;
  const waiting = first ? `${queue.length} in the queue.` : "Nothing is waiting.";
  const off = "Keep the task's decisions, and the ones that it was unsure of wait here for a label.";
  const done = saved ? ` ${counted(saved, "label")} saved. Fit a new version to learn from them.` : "";
  byId("review-note").textContent = task.log ? waiting + done : off;
  log.textContent = task.log ? "Stop keeping decisions" : `Keep decisions for ${LOG_DAYS} days`;
  more.hidden = !task.log || Boolean(first);
  if (!first && byId("review-item").contains(document.activeElement)) more.focus();
  byId("review-item").hidden = !first;
  if (!first) return;
  byId("review-text").textContent = first.state;
  byId("review-about").textContent = [
    `The task said ${first.choice}, at ${first.probability.toFixed(2)}.`,
    first.suggestion && `After thinking, the model said ${first.suggestion}.`,
    first.audit && "This is a random audit: if it is skipped, it counts as an error.",
  ].filter(Boolean).join(" ");
  fillSelect(label, [...task.options, task.none_label].filter(Boolean));
  label.value = first.choice;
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

onSubmit(form, () => answer({ label: label.value }));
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
