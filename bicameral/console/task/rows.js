// A task's rows, test rows and unlabelled texts: finding, exporting, adding, and undoing an upload.

import { call, send } from "../api.js";
import { counted, download, fillSelect, hint, labelText, scrollingTable, sync, template } from "../dom.js";
import { filePicker } from "../file_picker.js";
import { actionButton, asSentence, attempt, clearErrors, onSubmit, showError } from "../forms.js";
import { labelsOf, rowItem } from "./row_item.js";

const AT_ONCE = 20;
const NOUNS = { rows: "row", test_rows: "test row", texts: "unlabelled text" };
const markup = await template("task/rows.html");

function whatWasAdded(reply, noun) {
  const others = noun === "row" ? `, ${reply.relabelled} relabelled and ${reply.unchanged} unchanged` : "";
  return [
    `${counted(reply.added, noun)} added${others}.`,
    reply.edited && `${counted(reply.edited, "text")} corrected.`,
    reply.audits && `${counted(reply.audits, "audit")} wait under Review.`,
    reply.bad_rows && `${counted(reply.bad_rows, "bad row")} skipped.`,
    reply.conflicting_texts && `${counted(reply.conflicting_texts, "text")} had several labels, and got the commonest.`,
    "Fit a new version to use them.",
  ].filter(Boolean).join(" ");
}

export function rowsTab(page) {
  const { root, find } = markup();
  const [finding, found, adding, uploads] = ["find-rows", "found-rows", "add-rows", "uploads"].map(find);
  const { set, q, label, predicted } = finding.elements;
  const { target, sample } = adding.elements;
  const list = found.querySelector("ul");
  const picker = filePicker(adding, { task: () => page.task, isLabelled: () => target.value === "rows" });
  let next = null; // The call that lists the next page.
  let turn = 0;

  function update() {
    fillSelect(set, Object.keys(NOUNS), (name) => counted(page.task[name], NOUNS[name]));
    for (const select of [label, predicted]) {
      fillSelect(select, ["", ...new Set([...labelsOf(page.task), ...Object.keys(page.task.rows_by_label)])], (one) => labelText(one, page.task.kind) || "Any");
    }
    label.parentElement.hidden = set.value === "texts";
    predicted.parentElement.hidden = set.value !== "rows";
  }

  function filters() {
    const used = [q, label, predicted].filter((field) => field.value.trim() && !field.parentElement.hidden);
    return Object.fromEntries(used.map((field) => [field.name, field.value]));
  }

  async function search(query = filters(), name = set.value) {
    const own = ++turn;
    const reply = await call(`${page.path(name)}?${new URLSearchParams({ ...query, limit: AT_ONCE })}`);
    if (own !== turn) return;
    if (!query.after) list.replaceChildren();
    list.append(...reply.rows.map((row) => rowItem(page, found, name, row)));
    next = reply.next && (() => search({ ...query, after: reply.next }, name));
    found.elements.more.hidden = !next;
    find("found-note").textContent = next ? `The first ${list.children.length} that match.` : `${counted(list.children.length, NOUNS[name])} found.`;
  }

  async function undo({ id, file, added, relabelled }) {
    if (!confirm(`Undo ${file ?? "this upload"}? That deletes ${added} and restores the labels of ${relabelled}.`)) return;
    const { deleted, restored, kept } = await call(page.path("imports", id), { method: "DELETE" });
    find("added").textContent = "";
    find("undone").textContent = `${deleted} deleted, and ${restored} restored.${kept ? ` ${kept} were set again since, and stay.` : ""}`;
    await reload();
  }

  async function showUploads() {
    const rows = (await call(page.path("imports"))).imports.toReversed().map((one) => [
      one.file ?? new Date(1000 * one.created).toLocaleString(),
      counted(one.added, NOUNS[one.target]) + (one.relabelled ? `, ${one.relabelled} relabelled` : ""),
      actionButton(uploads, "Undo", () => undo(one), { ariaLabel: `Undo upload ${one.id}` }),
    ]);
    sync(find("upload-list"), rows.length ? scrollingTable(["Upload", "Added", "Action"], rows) : hint("None."));
  }

  async function reload() {
    await page.refresh();
    await Promise.all([search(), showUploads()]);
  }

  async function addRows(upload) {
    try {
      return await upload(page.path("rows"), [["new_labels", !page.task.options.length]]);
    } catch (error) {
      if (error.param !== "new_labels") throw error;
      const isWanted = confirm(`${asSentence(error)} Make these new labels? If not, check the label column.`);
      return isWanted ? upload(page.path("rows")) : null;
    }
  }

  // Not through `attempt`, which would drop a search that is asked for while one runs.
  function searchAgain(event) {
    event.preventDefault();
    clearErrors(finding);
    update();
    search().catch((error) => showError(error, finding));
  }

  finding.addEventListener("submit", searchAgain);
  for (const select of [set, label, predicted]) select.addEventListener("change", searchAgain);
  found.elements.more.addEventListener("click", () => next().catch((error) => showError(error, finding)));
  finding.elements.export.addEventListener("click", () =>
    attempt(finding, async () => {
      const file = await send(`${page.path(set.value)}?${new URLSearchParams({ ...filters(), format: "csv" })}`);
      download(`${page.name}-${set.value}.csv`, await file.blob());
    }),
  );
  target.addEventListener("change", () => {
    sample.parentElement.hidden = target.value !== "texts";
    picker.update();
  });
  onSubmit(adding, async () => {
    const [upload, name] = [await picker.checked(), target.value];
    find("added").textContent = find("undone").textContent = "";
    const reply = await (name === "rows" ? addRows(upload) : upload(page.path(name), [["sample", sample.checked]]));
    if (!reply) return;
    picker.clear();
    find("added").textContent = whatWasAdded(reply, NOUNS[name]);
    await reload();
  });

  function open(query) {
    if (query.size) {
      [set.value, q.value] = ["rows", ""];
      for (const select of [label, predicted]) select.value = query.get(select.name) ?? "";
      update();
    }
    return Promise.all([search(), showUploads()]).catch((error) => showError(error, finding));
  }
  return { root, update, open };
}
