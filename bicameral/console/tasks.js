// The Tasks view: the list of tasks, and a new one from a file.

import { call, taskPath } from "./api.js";
import { byId, element, scrollingTable } from "./dom.js";
import { filePicker } from "./file_picker.js";
import { fieldError, keep, keepAcrossReloads, onSubmit } from "./forms.js";
import { closeTask, showTask } from "./task_page.js";

const form = byId("new-task");
const { name, question, kind, features } = form.elements;
keepAcrossReloads(form);
const picker = filePicker(form, (file) => {
  name.value ||= file.name.split(".")[0].replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "");
});

const linkTo = (task) => `#tasks/${encodeURIComponent(task)}`;

export async function showTasks(model) {
  for (const option of document.querySelectorAll("[name=features] [value=model]")) {
    option.disabled = !model;
  }
  const chosen = decodeURIComponent(location.hash.split("/")[1] ?? "");
  byId("task-index").hidden = Boolean(chosen);
  if (chosen) return showTask(chosen);
  closeTask();
  const rows = (await call(taskPath())).tasks.map((task) => [
    element("a", { href: linkTo(task.name) }, task.name),
    task.question ?? task.error,
    task.live ?? "none",
  ]);
  const list = rows.length ? scrollingTable(["Task", "Question", "Live version"], rows) : "None yet.";
  byId("task-list").replaceChildren(list);
}

onSubmit(form, async () => {
  const upload = await picker.checked();
  const task = name.value.trim();
  if (!/^[\p{L}\p{N}][\p{L}\p{N}_.-]*$/u.test(task)) {
    throw fieldError("name", "use letters, digits, dots, dashes and underscores, with no spaces");
  }
  if ((await call(taskPath())).tasks.some((one) => one.name === task)) {
    throw fieldError("name", "a task has this name already. Open it to add rows, or choose another");
  }
  await call(taskPath(task), { method: "PUT", body: { question: question.value, kind: kind.value } });
  try {
    await upload(taskPath(task, "rows"));
    await call(taskPath(task, "versions"), { body: { features: features.value, promote: true } });
  } catch (error) {
    // It holds nothing but this file, and its name is wanted for the next try.
    await call(taskPath(task), { method: "DELETE" });
    throw error;
  }
  picker.clear();
  for (const field of [name, question]) keep(Object.assign(field, { value: "" }));
  location.hash = linkTo(task);
});
