// A task's logged decisions and unlabelled texts, to be labelled one after another from the keyboard.

import { call } from "../api.js";
import { counted, labelText, template } from "../dom.js";
import { attempt, onSubmit } from "../forms.js";
import { offerLabels } from "./row_item.js";

const LOG_DAYS = 30;
const markup = await template("task/review.html");

export function reviewTab(page) {
  const { root: form, find } = markup();
  const { label, skip, more, log } = form.elements;
  const hasQueue = () => Boolean(page.task.log || page.task.texts);
  let queue = [];
  let [waiting, saved] = [0, 0];
  let chosenLabel = null;
  let opening = null;

  async function load() {
    await page.refresh();
    ({ decisions: queue, waiting } = hasQueue() ? await call(page.path("review")) : { decisions: [], waiting: 0 });
    showFirst();
  }

  function showFirst() {
    const [{ task }, [first]] = [page, queue];
    const left = first ? `${waiting.toLocaleString("en")} in the queue.` : "Nothing is waiting.";
    const off = "Keep the task's decisions, and the ones that it was unsure of wait here for a label.";
    const done = saved ? ` ${counted(saved, "label")} saved. Fit a new version to learn from them.` : "";
    find("review-note").textContent = hasQueue() ? left + done : off;
    log.textContent = task.log ? "Stop keeping decisions" : `Keep decisions for ${LOG_DAYS} days`;
    more.hidden = !hasQueue() || Boolean(first);
    if (!first && find("review-item").contains(document.activeElement)) more.focus();
    find("review-item").hidden = !first;
    if (!first) return;
    find("review-text").textContent = first.state;
    find("review-about").textContent = [
      first.choice === null ? "It is from the unlabelled texts." : `The task said ${labelText(first.choice, task.kind)}, at ${first.probability.toFixed(2)}.`,
      first.suggestion && `The model suggested ${labelText(first.suggestion, task.kind)}.`,
      first.audit && "This is a random audit: if it is skipped, it counts as an error.",
    ].filter(Boolean).join(" ");
    // A text that nothing has answered starts with no label, so that Enter cannot give it the first.
    chosenLabel = offerLabels(label, task, first.choice ?? first.suggestion);
    label.required = !label.multiple;
  }

  async function answer(fields) {
    await call("v1/feedback", { body: { id: queue[0].id, ...fields } });
    saved += "label" in fields;
    waiting--;
    if (queue.length > 1) queue.shift();
    else await load();
    showFirst();
    if (queue.length) label.focus();
    page.refresh().catch(() => {}); // Only the count of rows, which must not hold up the next key.
  }

  onSubmit(form, () => answer({ label: chosenLabel() }));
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
  log.addEventListener("click", async () => {
    await opening; // Or a click just after the tab opens would be dropped.
    attempt(form, async () => {
      if (page.task.log && !confirm("Delete the decisions that are kept, and keep no more?")) return;
      await call(page.path(), { method: "PUT", body: { log: page.task.log ? null : { days: LOG_DAYS } } });
      await load();
    });
  });
  showFirst();
  find("review-note").textContent = "Looking…";
  return { root: form, open: () => (opening = Promise.all([opening, attempt(form, load)])) };
}
