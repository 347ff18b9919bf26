// One row in a list, where its label can be changed and its text deleted.

import { call } from "../api.js";
import { element, fillSelect, hint, labelText } from "../dom.js";
import { actionButton } from "../forms.js";

export const labelsOf = (task) => [...task.options, task.none_label].filter(Boolean);

// Fills a select with the task's labels, and gives the call that reads it.
export function offerLabels(select, task, given) {
  select.multiple = task.kind === "multilabel";
  fillSelect(select, labelsOf(task), (label) => labelText(label, task.kind));
  select.selectedIndex = -1;
  for (const option of select.options) if ([given].flat().includes(option.value)) option.selected = true;
  return () => (select.multiple ? [...select.selectedOptions].map((one) => one.value) : select.value);
}

// `set` is rows, test_rows or texts. A suspect also gets buttons to settle it in one click.
export function rowItem(page, form, set, first, isSuspect = false) {
  const item = element("li", { className: "stack" });
  const path = page.path(set, first.id);
  const button = (text, work) => actionButton(form, text, work);
  const said = (label) => labelText(label, page.task.kind);
  const fill = (row, ...below) => item.replaceChildren(element("p", { className: "text clipped", tabIndex: 0 }, row.state), ...below);

  async function relabel(label) {
    show(await call(path, { method: "PATCH", body: { label } }), false);
    item.querySelector("button").focus();
    await page.refresh();
  }

  async function remove() {
    const reach = set === "rows" ? " It also leaves this task's test rows, log and versions." : "";
    if (!confirm(`Delete this text for good?${reach}`)) return;
    await call(path, { method: "DELETE" });
    item.replaceChildren(Object.assign(hint("Deleted."), { tabIndex: -1 }));
    item.firstChild.focus();
    await page.refresh();
  }

  function edit(row) {
    const select = element("select", { ariaLabel: "Its label" });
    const chosen = offerLabels(select, page.task, row.label);
    fill(row, select, element("div", { className: "row tight" }, button("Save", () => relabel(chosen())), button("Cancel", () => show(row, false))));
    select.focus();
  }

  function show(row, offersVerdict) {
    const differs = row.predicted && String(row.predicted) !== String(row.label);
    const notes = [differs && `taken for ${said(row.predicted)}`, row.suggestion && `the model suggests ${said(row.suggestion)}`, row.subject && `of ${labelText(row.subject)}`, row.stale && "stale"];
    const parts = [
      row.label !== undefined && element("strong", {}, said(row.label)),
      element("span", { className: "hint" }, notes.filter(Boolean).join(" · ")),
      offersVerdict && button(`Change to ${said(row.predicted)}`, () => relabel(row.predicted)),
      offersVerdict && button("It is right", () => relabel(row.label)),
      set === "rows" && button("Change", () => edit(row)),
      button("Delete", remove),
    ];
    fill(row, element("div", { className: "row tight" }, ...parts.filter(Boolean)));
  }

  show(first, isSuspect);
  return item;
}
