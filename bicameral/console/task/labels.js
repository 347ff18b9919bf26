// A task's labels: renaming them, the rows that probably have the wrong one, and those it lacks.

import { call } from "../api.js";
import { counted, element, fillSelect, hint, labelText, scrollingTable, sync, template, wrapping } from "../dom.js";
import { attempt, fieldError, onSubmit } from "../forms.js";
import { labelsOf, rowItem } from "./row_item.js";

const AT_ONCE = 10;
const markup = await template("task/labels.html");

export function labelsTab(page) {
  const { root, find } = markup();
  const [renaming, suspects, clusters] = ["rename", "suspects", "clusters"].map(find);
  const hasOwnLabels = ["choice", "multilabel"].includes(page.task.kind);
  const known = (name) => labelsOf(page.task).find((one) => one.toLowerCase() === name.toLowerCase());

  function update() {
    const counts = new Map(Object.entries(page.task.rows_by_label));
    const labels = [...new Set([...labelsOf(page.task), ...counts.keys()])];
    const link = (label) => element("a", { href: page.link("rows", { label }) }, wrapping(labelText(label, page.task.kind)));
    sync(find("label-list"), scrollingTable(["Label", "Rows"], labels.map((label) => [link(label), counts.get(label) ?? 0])));
    fillSelect(renaming.elements.from, labels);
  }

  async function showSuspects() {
    const { rows, suspects: count, unjudged } = await call(`${page.path("suspects")}?limit=${AT_ONCE}`);
    suspects.querySelector("ul").replaceChildren(...rows.map((row) => rowItem(page, suspects, "rows", row, true)));
    suspects.querySelector(":scope > button").hidden = count <= rows.length;
    const unchecked = unjudged ? ` ${counted(unjudged, "row")} could not be judged yet; a new fit may.` : "";
    find("suspects-note").textContent = `The latest fit doubted ${count} that nobody has checked.${unchecked}`;
  }

  function clusterForm({ size, examples, nearest_label: nearest }) {
    const form = find("cluster").content.firstElementChild.cloneNode(true);
    const boxes = examples.map(() => element("input", { type: "checkbox", checked: true }));
    form.querySelector("h3").textContent = `${size} texts${nearest ? `, nearest to ${labelText(nearest, page.task.kind)}` : ""}`;
    form.querySelector("fieldset div").append(...boxes.map((box, i) => element("label", { className: "inline" }, box, element("span", { className: "excerpt" }, examples[i]))));
    onSubmit(form, async () => {
      const typed = form.elements.label.value.trim();
      const label = known(typed) ?? typed;
      const texts = examples.filter((_, i) => boxes[i].checked);
      if (!texts.length) throw fieldError("label", "tick at least one text");
      if (page.task.options_fixed && hasOwnLabels && !known(label)) {
        await call(page.path(), { method: "PUT", body: { options: [...page.task.options, label] } });
      }
      const rows = texts.map((state) => ({ state, label: page.task.kind === "multilabel" ? [label] : label }));
      await call(page.path("rows"), { body: { rows } });
      form.replaceChildren(hint(`${counted(rows.length, "row")} added as “${label}”. Fit a new version to use them.`));
      await page.refresh();
    });
    return form;
  }

  renaming.hidden = !hasOwnLabels;
  onSubmit(renaming, async () => {
    const [from, to] = [renaming.elements.from.value, renaming.elements.to.value.trim()];
    const merges = known(to) && known(to) !== from;
    if (merges && !confirm(`Merge “${from}” into “${known(to)}”? They cannot be told apart again.`)) return;
    const done = await call(page.path("labels", "rename"), { body: { from, to } });
    renaming.elements.to.value = "";
    find("renamed").textContent = `“${from}” is now “${done.label}”, in ${counted(done.rows, "row")}. Fit a new version to use it.`;
    await page.refresh();
    await showSuspects();
  });
  onSubmit(suspects, showSuspects);
  onSubmit(clusters, async () => {
    find("cluster-list").replaceChildren();
    find("clusters-note").textContent = "Looking. The first time can take a minute.";
    const found = await call(page.path("clusters")).finally(() => (find("clusters-note").textContent = ""));
    find("clusters-note").textContent = `${counted(found.clusters.length, "group")}, among ${counted(found.texts, "text")}.`;
    find("cluster-list").replaceChildren(...found.clusters.map(clusterForm));
  });
  return { root, update, open: () => attempt(suspects, showSuspects) };
}
