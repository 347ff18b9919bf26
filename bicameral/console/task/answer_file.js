// Has a task answer every row of a file, and gives the file back with the answers.

import { reasonOf } from "../answer.js";
import { call, isPassing } from "../api.js";
import { download, labelText, template } from "../dom.js";
import { filePicker } from "../file_picker.js";
import { asSentence, onSubmit } from "../forms.js";

const RETRY_MS = 2000;
const BATCH_CHARACTERS = 200_000;
const ADDED = ["answer", "probability", "safe to act on", "note"];
const markup = await template("task/answer_file.html");

// With the apostrophe that keeps a spreadsheet from running the text as a formula.
function asCell(text) {
  const runs = /^(\s*[=+\-@]|[\t\r])/.test(text) && !/^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(text);
  return `"${runs ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function cellsOf(result) {
  if (!result || result.error) return ["", "", "no", result ? asSentence(result.error) : "It was not answered."];
  const { choices, probabilities } = result;
  const sureness = choices ? probabilities.reduce((all, p) => all * Math.max(p, 1 - p), 1) : Math.max(...probabilities);
  const answer = choices ? JSON.stringify(choices) : labelText(result.choice, result.kind);
  return [answer, sureness.toFixed(4), result.accepted ? "yes" : "no", result.accepted ? "" : reasonOf(result)];
}

function asCsv({ columns, rows }, results) {
  let added = ADDED;
  while (added.some((name) => columns.includes(name))) added = added.map((name) => `new ${name}`);
  const lines = [[...columns, ...added], ...rows.map((row, i) => [...row, ...cellsOf(results[i])])];
  return new Blob(["\ufeff", ...lines.map((cells) => `${cells.map(asCell).join(",")}\r\n`)], { type: "text/csv" });
}

function nextBatch(states, results, most) {
  const batch = [];
  for (let i = results.findIndex((one) => !one), size = 0; i >= 0 && i < states.length; i++) {
    if (results[i]) continue;
    if (batch.length === most || (batch.length && (size += states[i].length) > BATCH_CHARACTERS)) break;
    batch.push(i);
  }
  return batch;
}

export function answerTab(page) {
  const { root: form, find } = markup();
  const picker = filePicker(form, { task: () => page.task, isLabelled: () => false, hasSubject: false });
  const { stop, download: save, body: input } = form.elements;
  const [note, bar] = find("answer-progress").children;
  let stopping = null;

  function showProgress(results, ending = "") {
    const done = results.filter((one) => one && !one.error);
    const refused = results.filter((one) => one?.error).length;
    const safe = done.filter((one) => one.accepted).length;
    find("answer-progress").hidden = false;
    Object.assign(bar, { max: results.length, value: done.length + refused });
    note.textContent = `${done.length} of ${results.length} answered, ${safe} safe to act on${refused ? `, ${refused} refused` : ""}.${ending}`;
  }

  async function answerAll(states, results, { version, features, stages }, signal) {
    const most = features === "encoder" && !stages ? 200 : 8;
    for (let batch; form.isConnected && (batch = nextBatch(states, results, most)).length; ) {
      // One version answers the whole file, even if another goes live meanwhile.
      const body = { task: page.name, task_version: version, log_decision: false, items: batch.map((i) => ({ state: states[i] })) };
      const reply = await call("v1/decide/batch", { body, signal }).catch((error) => {
        if (!isPassing(error)) throw error;
      });
      if (signal.aborted) return;
      for (const [place, result] of (reply?.results ?? []).entries()) {
        if (result.error && result.error.param !== "state" && !isPassing({ status: result.error.code })) throw new Error(result.error.message);
        if (!result.error || result.error.param === "state") results[batch[place]] = result;
      }
      const waits = batch.some((i) => !results[i]);
      showProgress(results, waits ? " The server is busy or away. Trying again…" : "");
      if (waits) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  stop.addEventListener("click", () => stopping.abort());
  input.addEventListener("change", () => form.ariaBusy || (save.hidden = find("answer-progress").hidden = true));
  onSubmit(form, async () => {
    const { live } = page;
    if (!live) throw new Error("this task has no live version yet");
    const upload = await picker.checked();
    const name = input.files[0].name.split(".")[0];
    const file = await upload("v1/tasks/read");
    const results = file.states.map(() => null);
    [stopping, stop.hidden, save.hidden] = [new AbortController(), false, true];
    showProgress(results);
    try {
      await answerAll(file.states, results, live, stopping.signal);
    } finally {
      showProgress(results, results.includes(null) ? " It was stopped." : " Done.");
      [stop.hidden, save.hidden] = [true, false];
      save.onclick = () => download(`${name}-answered.csv`, asCsv(file, results));
    }
  });
  return { root: form };
}
