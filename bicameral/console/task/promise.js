// What a task promises, overall and by label, and the certificate that backs it.

import { call } from "../api.js";
import { element, fillSelect, labelText, percent, scrollingTable, setText, sync, template, wrapping } from "../dom.js";
import { filePicker } from "../file_picker.js";
import { asSentence, fieldError, onSubmit } from "../forms.js";

const LIMITS = ["max_error", "min_recall"];
const markup = await template("task/promise.html");

const asPercent = (share) => Number((100 * share).toPrecision(6));
const asShare = (input) => Number((input.valueAsNumber / 100).toPrecision(6));

function messageOf({ version, certificate, accepts }, isLive) {
  if (!certificate) return "this version has no certificate yet";
  if (!accepts && certificate.status === "passed") return "this version accepts nothing, because it was certified for another limit";
  return accepts && !isLive ? `version ${version} is not live. If it were: ${certificate.message}` : certificate.message;
}

function tablesOf({ stages, labels }, kind) {
  const byStage = stages.map((one) => [one.stage, percent(one.share), one.accepted, one.errors, Math.round(one.tokens)]);
  const byLabel = labels.map((one) => [wrapping(labelText(one.label, kind)), one.rows, one.missed, one.accepted, one.errors]);
  const titled = (title, headings, rows) => (rows.length ? [element("h3", {}, title), scrollingTable(headings, rows)] : []);
  return [
    ...titled("By stage", ["Stage", "Reached by", "Accepted", "Wrong", "Tokens a text"], byStage),
    ...titled("By label", ["Label", "Rows", "Missed", "Accepted", "Wrong"], byLabel),
  ];
}

export function promiseTab(page) {
  const { root, find } = markup();
  const form = find("certify");
  const { version, max_error: overall, none_label: none, add } = form.elements;
  const picker = filePicker(form, { task: () => page.task });
  let isChosen = false;
  let shownSettings = null;
  let lastAttempt = null; // Its message holds only for as long as nothing else changes.

  const chosen = () => page.task.versions.find((one) => one.version === Number(version.value));
  const settings = () => JSON.stringify([...LIMITS, "none_label"].map((key) => page.task[key]));
  const situation = () => JSON.stringify([chosen(), page.task.live, settings()]);

  function addPromise(label, limit, share) {
    const row = find("label-promise").content.firstElementChild.cloneNode(true);
    const [labels, limits, input, remove] = row.querySelectorAll("select, input, button");
    fillSelect(labels, [...new Set([...page.task.options, page.task.none_label, label])].filter(Boolean), (one) => labelText(one, page.task.kind));
    if (label) [labels.value, limits.value, input.value] = [label, limit, asPercent(share)];
    remove.addEventListener("click", () => [row.remove(), add.focus()]);
    find("by-label").append(row);
    return labels;
  }

  function showSettings({ max_error: errors, min_recall: recalls, none_label: noneLabel, kind }) {
    const { "*": others, ...named } = typeof errors === "number" ? { "*": errors } : (errors ?? (recalls ? {} : { "*": 0.05 }));
    overall.value = others ? asPercent(others) : "";
    none.value = noneLabel ?? "";
    none.parentElement.hidden = kind === "multilabel";
    find("by-label").replaceChildren();
    for (const [label, share] of Object.entries(named)) addPromise(label, "max_error", share);
    for (const [label, share] of Object.entries(recalls ?? {})) addPromise(label, "min_recall", share);
  }

  function update() {
    const { task } = page;
    const ready = task.versions.filter((one) => one.status === "ready").map((one) => String(one.version));
    fillSelect(version, ready.toReversed(), (number) => number + (Number(number) === task.live ? ", live" : ""));
    if (!isChosen && task.live) version.value = task.live;
    if (shownSettings !== settings()) showSettings(task);
    shownSettings = settings();
    const own = chosen();
    const current = own ? messageOf(own, own.version === task.live) : "fit a version first, under Overview";
    setText(find("certificate-title"), own ? `The certificate of version ${own.version}` : "The certificate");
    setText(find("certificate"), asSentence({ message: lastAttempt?.situation === situation() ? lastAttempt.message : current }));
    sync(find("certificate-figures"), ...(own?.accepts ? tablesOf(own.certificate, task.kind) : []));
  }

  function budget() {
    const limits = { max_error: new Map(), min_recall: new Map() };
    for (const row of find("by-label").children) {
      const [label, limit, input] = row.querySelectorAll("select, input");
      if (limits[limit.value].has(label.value)) throw new Error(`“${label.value}” has the same promise twice`);
      limits[limit.value].set(label.value, asShare(input));
    }
    const [errors, recalls] = LIMITS.map((key) => (limits[key].size ? Object.fromEntries(limits[key]) : null));
    if (!overall.value && !errors && !recalls) throw fieldError("max_error", "is needed, or a promise for one label");
    if (!overall.value) return { max_error: errors, min_recall: recalls };
    return { max_error: errors ? { ...errors, "*": asShare(overall) } : asShare(overall), min_recall: recalls };
  }

  add.addEventListener("click", () => addPromise().focus());
  version.addEventListener("change", () => [(isChosen = true), update()]);
  onSubmit(form, async () => {
    const [asked, number, noneLabel] = [budget(), version.value, none.value.trim() || null];
    const send = picker.isEmpty() ? (to, query) => call(`${to}?${new URLSearchParams(query)}`, { body: {} }) : await picker.checked();
    // Certifying can set a limit, but not take one away.
    const drops = LIMITS.some((key) => page.task[key] && !asked[key]);
    if (drops && page.task.accepts && !confirm("No answers are accepted from now until the new promise is certified. Go on?")) return;
    const changes = { ...(drops && { ...asked, force: true }), ...(noneLabel !== page.task.none_label && { none_label: noneLabel }) };
    if (Object.keys(changes).length) await call(page.path(), { method: "PUT", body: changes });
    const query = LIMITS.filter((key) => asked[key]).map((key) => [key, JSON.stringify(asked[key])]);
    const { message } = await send(page.path("versions", number, "certify"), query);
    picker.clear();
    await page.refresh();
    if (version.value === number) lastAttempt = { message, situation: situation() };
    update();
    find("certificate").scrollIntoView({ block: "nearest" });
  });
  return { root, update };
}
