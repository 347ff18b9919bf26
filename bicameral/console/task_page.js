// One task: its versions, and what can be done with them.

import { answerOf, factsOf } from "./answer.js";
import { call, taskPath } from "./api.js";
import { byId, counted, element, hint, percent, scrollingTable } from "./dom.js";
import { figuresOf } from "./figures.js";
import { filePicker } from "./file_picker.js";
import { asSentence, attempt, clearErrors, onSubmit } from "./forms.js";
import { openReview } from "./review.js";

const POLL_MS = 700;
const page = byId("task-page");
const [versions, trying, certify, adding] = ["versions", "try", "certify", "add-rows"].map(byId);
const [certifyFile, addedFile] = [certify, adding].map((form) => filePicker(form));
let name = null;
let task = null;
let chosen = null; // The version on show. Null follows the newest that is ready.
let shown = null;
let turn = 0;

export function closeTask() {
  page.hidden = true;
  name = task = chosen = shown = null;
  turn++;
}

export async function showTask(wanted) {
  if (wanted === name && task) return refresh();
  closeTask();
  name = wanted;
  for (const picker of [certifyFile, addedFile]) picker.clear();
  page.querySelectorAll("form").forEach(clearErrors);
  byId("added").textContent = "";
  if (!(await refresh())) return;
  // Promises by label have no field here, and an empty limit leaves them as they are.
  const byLabel = task.min_recall || (task.max_error && typeof task.max_error !== "number");
  certify.elements.max_error.required = !byLabel;
  certify.elements.max_error.value = byLabel ? "" : Number((100 * (task.max_error ?? 0.05)).toPrecision(6));
  certify.elements.none_label.value = task.none_label ?? "";
  features.value = shown?.features ?? "auto";
  page.hidden = false;
  openReview(task, refresh);
}

// False if a later call has taken over.
async function refresh() {
  const own = ++turn;
  if (name === null) return false;
  const found = await call(taskPath(name));
  const ready = found.versions.findLast((one) => one.status === "ready");
  const details = (number) => number && call(taskPath(found.name, "versions", number));
  const numbers = [chosen ?? ready?.version, found.versions.at(-1)?.version];
  const [version, newest] = await Promise.all(numbers.map(details));
  if (own !== turn) return false;
  task = found;
  showVersion(version);
  showAbout(newest);
  showVersions();
  if ([newest, ...task.versions].some((one) => one?.status === "fitting")) poll(own);
  return true;
}

function poll(own) {
  const again = (error) => {
    byId("task-warning").textContent = asSentence(error);
    if (error.status !== 404) poll(turn);
  };
  setTimeout(() => own === turn && refresh().catch(again), POLL_MS);
}

function showAbout(newest) {
  const live = task.live ? `Version ${task.live} is live.` : "No version is live yet.";
  const rows = task.source === "folder" ? "Served from a folder, so it cannot be changed here" : counted(task.rows, "row");
  byId("task-name").textContent = task.name;
  byId("task-about").textContent = `${task.question ?? ""} ${counted(task.options.length, "option")}. ${rows}. ${live}`;
  const failed = newest?.status === "failed" && `version ${newest.version} failed: ${newest.error}`;
  const problems = [task.error, task.drift_reason, shown?.warning, failed].filter(Boolean);
  byId("task-warning").textContent = problems.map((message) => asSentence({ message })).join(" ");
  const [stage, bar] = byId("fit-progress").children;
  byId("fit-progress").hidden = newest?.status !== "fitting";
  const fitting = `Fitting version ${newest?.version}: ${newest?.stage ?? "waiting"}`;
  if (stage.textContent !== fitting) stage.textContent = fitting;
  bar.value = newest?.progress ?? 0;
  for (const part of page.querySelectorAll(".changes")) part.hidden = task.source === "folder";
}

function showVersion(version) {
  if (version?.digest !== shown?.digest || version?.version !== shown?.version) {
    byId("figures").replaceChildren(...(version ? figuresOf(version) : []));
    byId("tried").replaceChildren();
  }
  shown = version;
  for (const part of page.querySelectorAll(".of-version")) part.hidden = !version;
  for (const part of page.querySelectorAll(".version-name")) part.textContent = `version ${version?.version}`;
  const unused = version?.certificate?.status === "passed" && !version.accepts;
  const message = unused
    ? "this version accepts nothing, because it was certified for another limit"
    : (version?.certificate?.message ?? "this version has no certificate yet");
  byId("certificate").textContent = asSentence({ message });
}

const limitOf = ({ max_error: limit }) => (typeof limit === "number" ? `at ${percent(limit)}` : "by label");

async function look(version) {
  chosen = version;
  await refresh();
  versions.querySelector('[aria-pressed="true"]')?.focus();
}

async function makeLive(version, rollback = false) {
  const send = (force) => call(taskPath(name, "live"), { method: "PUT", body: { version, rollback, force } });
  try {
    await send(false);
  } catch (error) {
    const [cause, remedy] = error.message.split(" Certify it first");
    if (remedy === undefined) throw error;
    if (!confirm(`${asSentence({ message: cause })} Make it live all the same?`)) return;
    await send(true);
  }
  await look(version);
}

function showVersions() {
  const button = (text, work, more) => {
    const onclick = () => attempt(versions, work);
    return element("button", { type: "button", className: "quiet", onclick, ...more }, text);
  };
  const rows = task.versions.toReversed().map(({ version, status, method, certificate, accepts }) => {
    if (status !== "ready") return [`Version ${version}`, "–", "–", status];
    const promote = button("Make live", () => makeLive(version), { ariaLabel: `Make live: version ${version}` });
    return [
      button(`Version ${version}`, () => look(version), { ariaPressed: version === shown?.version }),
      method,
      accepts ? limitOf(certificate) : "no",
      version === task.live ? element("strong", {}, "live") : promote,
    ];
  });
  const list = scrollingTable(["Show", "Method", "Certified", "State"], rows);
  // While a fit is polled, the buttons must keep their focus.
  if (!list.isEqualNode(byId("version-list").firstChild)) byId("version-list").replaceChildren(list);
  versions.elements.rollback.hidden = !task.previous;
  versions.elements.rollback.textContent = `Roll back to version ${task.previous}`;
}

const { features, rollback } = versions.elements;
features.append(...byId("new-task").elements.features.cloneNode(true).children);
rollback.addEventListener("click", () => attempt(versions, () => makeLive(task.previous, true)));

onSubmit(versions, async () => {
  await call(taskPath(name, "versions"), { body: { features: features.value, promote: !task.live } });
  chosen = null;
  await refresh();
});

onSubmit(trying, async () => {
  const version = shown;
  byId("tried").replaceChildren();
  const body = { task: name, task_version: version.version, state: trying.elements.state.value };
  // What is typed to test is not traffic, and must not certify or count as drift.
  const reply = await call("v1/decide", { body: { ...body, thinking: "off", log_decision: false } });
  if (version.digest === shown?.digest) byId("tried").replaceChildren(...answerOf(reply), hint(factsOf(reply)));
});

onSubmit(certify, async () => {
  const [path, settingsPath] = [taskPath(name, "versions", shown.version, "certify"), taskPath(name)];
  const send = certifyFile.isEmpty() ? (to, query) => call(`${to}?${new URLSearchParams(query)}`, { body: {} }) : await certifyFile.checked();
  const limit = certify.elements.max_error.valueAsNumber;
  const query = Number.isNaN(limit) ? [] : [["max_error", Number((limit / 100).toPrecision(6))]];
  const none_label = certify.elements.none_label.value.trim() || null;
  if (none_label !== task.none_label) await call(settingsPath, { method: "PUT", body: { none_label } });
  const { message } = await send(path, query);
  await refresh();
  byId("certificate").textContent = message;
});

onSubmit(adding, async () => {
  const path = taskPath(name, "rows");
  byId("added").textContent = "";
  const reply = await (await addedFile.checked())(path);
  addedFile.clear();
  await refresh();
  const counts = `${counted(reply.added, "row")} added, ${reply.relabelled} relabelled and ${reply.unchanged} unchanged`;
  byId("added").textContent = [
    `${counts}.`,
    reply.edited && `${counted(reply.edited, "text")} corrected.`,
    reply.bad_rows && `${counted(reply.bad_rows, "bad row")} skipped.`,
    reply.conflicting_texts && `${counted(reply.conflicting_texts, "text")} had several labels, and got the commonest.`,
    "Fit a new version to use them.",
  ].filter(Boolean).join(" ");
});

onSubmit(byId("delete-task"), async () => {
  if (!confirm(`Delete ${name}, with its rows, versions and log? This cannot be undone.`)) return;
  await call(taskPath(name), { method: "DELETE" });
  location.hash = "#tasks";
});
