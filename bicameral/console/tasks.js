// The Tasks view: the list of tasks, and the way to one's page.

import { call, taskPath } from "./api.js";
import { byId, element, scrollingTable } from "./dom.js";
import "./erase.js";
import { offerModel } from "./new_task.js";
import { closeTask, showTask } from "./task/page.js";

export async function showTasks(model) {
  const [path, query] = location.hash.split(/\?(.*)/);
  const [, chosen, tab] = path.split("/").map(decodeURIComponent);
  offerModel(Boolean(model));
  byId("task-index").hidden = Boolean(chosen);
  if (chosen) return showTask(chosen, tab, new URLSearchParams(query), Boolean(model));
  closeTask();
  const rows = (await call(taskPath())).tasks.map((task) => [
    element("a", { href: `#tasks/${encodeURIComponent(task.name)}` }, task.name),
    task.question ?? task.error,
    task.live ?? "none",
  ]);
  const list = rows.length ? scrollingTable(["Task", "Question", "Live version"], rows) : "None yet.";
  byId("task-list").replaceChildren(list);
}
