// One task's page. Each task gets new elements, so a late reply cannot land on another's.

import { call, taskPath } from "../api.js";
import { byId, counted, setText, template } from "../dom.js";
import { asSentence } from "../forms.js";
import { answerTab } from "./answer_file.js";
import { labelsTab } from "./labels.js";
import { overviewTab } from "./overview.js";
import { promiseTab } from "./promise.js";
import { reviewTab } from "./review.js";
import { rowsTab } from "./rows.js";
import { standingOf } from "./standing.js";

const FITTING_MS = 700;
const IDLE_MS = 4000;
const PATIENCE_MS = 15000;
// Each takes the page. It gives its `root`, and may give `update`, for when the task has been read
// again, and `open`, for when its link is followed.
const TABS = { overview: overviewTab, rows: rowsTab, labels: labelsTab, promise: promiseTab, review: reviewTab, answer: answerTab };
const markup = await template("task/page.html");
let current = null;

export function closeTask() {
  current?.root.remove();
  current = null;
}

export async function showTask(name, tab, query, hasModel) {
  if (current?.name !== name) {
    closeTask();
    current = taskPage(name, hasModel);
  }
  const page = current;
  await page.refresh();
  if (page !== current) return;
  if (!page.root.isConnected) byId("tasks-view").append(page.root);
  await page.open(Object.hasOwn(TABS, tab) ? tab : "overview", query);
}

function taskPage(name, hasModel) {
  const { root, find } = markup();
  const tabs = new Map();
  let latest = null;
  let timer = null;
  const page = {
    name,
    hasModel,
    root,
    task: null,
    live: null, // The live version, in full.
    path: (...parts) => taskPath(name, ...parts),
    link: (tab, query) => `#tasks/${encodeURIComponent(name)}/${tab}${query ? `?${new URLSearchParams(query)}` : ""}`,
    // Ends once the page shows a state that is no older than this call.
    async refresh() {
      for (let own = (latest = read()); ; own = latest) {
        await own;
        if (own === latest) return;
      }
    },
    async open(wanted, query) {
      if (!tabs.has(wanted)) tabs.set(wanted, TABS[wanted](page));
      const tab = tabs.get(wanted);
      if (!tab.root.isConnected) root.append(tab.root);
      for (const one of tabs.values()) one.root.hidden = one !== tab;
      for (const link of root.querySelectorAll("[data-tab]")) link.ariaCurrent = link.dataset.tab === wanted ? "page" : null;
      await Promise.all([tab.update?.(), tab.open?.(query)]);
    },
  };

  async function read() {
    await null; // So that `latest` is this call.
    const own = latest;
    const options = { signal: AbortSignal.timeout(PATIENCE_MS) };
    try {
      const [task, status] = await Promise.all([call(page.path(), options), call("v1/status", options)]);
      const live = task.live && (await call(page.path("versions", task.live), options));
      if (own !== latest) return;
      Object.assign(page, { task, live });
      showHead(standingOf(task, live, status.deployments));
      await Promise.all([...tabs.values()].map((tab) => tab.root.hidden || tab.update?.()));
    } catch (error) {
      if (own !== latest) return;
      showStanding({ text: `${asSentence(error)} What this page shows may be out of date.` });
      throw error;
    } finally {
      if (own === latest) poll();
    }
  }

  function poll() {
    clearTimeout(timer);
    const again = () => (document.hidden ? poll() : page.refresh().catch(() => {}));
    const isFitting = page.task?.versions.some((one) => one.status === "fitting");
    timer = setTimeout(() => page === current && again(), isFitting ? FITTING_MS : IDLE_MS);
  }

  function showStanding({ text, accepts }) {
    setText(find("standing"), text);
    find("standing").classList.toggle("accepts", Boolean(accepts));
  }

  function showHead(standing) {
    const { task } = page;
    const isFolder = task.source === "folder";
    const rows = isFolder ? "Served from a folder, so it cannot be changed here" : counted(task.rows, "row");
    const live = task.live ? `Version ${task.live} is live.` : "No version is live yet.";
    showStanding(standing);
    setText(find("task-name"), name);
    setText(find("task-about"), `${task.question ?? ""} ${counted(task.options.length, "label")}. ${rows}. ${live}`);
    root.classList.toggle("read-only", isFolder);
  }

  for (const link of root.querySelectorAll("[data-tab]")) link.href = page.link(link.dataset.tab);
  return page;
}
