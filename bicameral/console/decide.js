// The Decide view.

import { answerOf, factsOf } from "./answer.js";
import { aboutModel, asCurl, call } from "./api.js";
import { byId, fillSelect, numberIn } from "./dom.js";
import { checkFields, clearErrors, fieldError, keepAcrossReloads, restore, showError } from "./forms.js";

const PATH = "v1/decide";
const OWN_OPTIONS = ["choice", "multilabel"];
const FROM_TASK = ["kind", "question", "options"];
const form = byId("decide-form");
const fields = form.elements;
const copy = byId("curl").querySelector("button");
let tasks = new Map();
let typed = null; // The user's own question, while a task's stands in its place.
let image = null;
let inFlight = null;

export async function showDecide(model) {
  const path = `${PATH}/info`;
  const info = await (model ? aboutModel(path, model, { brief: true }) : call(path));
  if (model !== byId("model").value) return;
  tasks = new Map(Object.entries(info?.tasks ?? {}));
  // With no language model, only a task can answer, and it neither thinks nor sees images.
  const names = model || !tasks.size ? ["", ...tasks.keys()] : [...tasks.keys()];
  fields.image.parentElement.hidden = !model;
  fillSelect(fields.task, names, (name) => name || "None");
  restore(fields.task);
  followTask();
}

function followTask() {
  const task = tasks.get(fields.task.value);
  if (task) typed ??= Object.fromEntries(FROM_TASK.map((name) => [name, fields[name].value]));
  const shown = task ? { ...task, options: task.options.join("\n") } : typed;
  if (!task) typed = null;
  for (const name of FROM_TASK) {
    if (shown) fields[name].value = shown[name];
    fields[name].disabled = Boolean(task);
  }
  fields.options.parentElement.hidden = !OWN_OPTIONS.includes(fields.kind.value);
  fields.thinking.closest(".row").hidden = !byId("model").value || decidesOwnThinking();
}

function decidesOwnThinking() {
  const task = tasks.get(fields.task.value);
  return Boolean(task?.stages.includes("thinking")) || task?.kind === "multilabel";
}

function takeImage(file) {
  const reader = new FileReader();
  reader.addEventListener("load", () => showImage(reader.result));
  if (file) reader.readAsDataURL(file);
}

function showImage(url) {
  image = url;
  byId("picture").hidden = !url;
  if (url) byId("picture").querySelector("img").src = url;
  else fields.image.value = "";
}

// As JSON text, and never parsed and written again, which would round its long numbers.
function stateAsJson() {
  const text = fields.state.value;
  let parsed = text;
  try {
    if (fields.json.checked) parsed = JSON.parse(text);
  } catch (error) {
    throw fieldError("state", `is not JSON: ${error.message}`);
  }
  const own = fields.json.checked ? text.trim() : JSON.stringify(text);
  if (!image) return own;
  const parts = Array.isArray(parsed) ? own.slice(1, -1).trim() : own;
  return `[${[JSON.stringify({ image }), parts].filter(Boolean).join(", ")}]`;
}

function requestBody() {
  const model = byId("model").value;
  if (!model && !fields.task.value) {
    throw fieldError("task", "this server has no language model, so first fit one under Tasks");
  }
  const body = model ? { model } : {};
  if (fields.task.value) {
    body.task = fields.task.value;
  } else {
    Object.assign(body, { kind: fields.kind.value, question: fields.question.value });
    const lines = fields.options.value.split("\n").map((line) => line.trim());
    if (OWN_OPTIONS.includes(body.kind)) body.options = lines.filter(Boolean);
    if (body.options?.length < 2) throw fieldError("options", "give at least two options");
  }
  const thinking = fields.thinking.value;
  const budget = numberIn(fields.think_budget);
  // A version's own thinking stage is asked as it was certified, and a multilabel task never thinks.
  if (model && !decidesOwnThinking()) Object.assign(body, { thinking, think_budget: budget, return_reasoning: true });
  body.debug = true;
  const written = Object.entries(body)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  return `{\n  ${[...written, `"state": ${stateAsJson()}`].join(",\n  ")}\n}`;
}

async function decide(event) {
  event.preventDefault();
  inFlight?.abort();
  const { signal } = (inFlight = new AbortController());
  clearErrors(form);
  byId("answer").replaceChildren();
  byId("decide-note").textContent = "Deciding…";
  byId("curl").hidden = true;
  try {
    checkFields(form);
    const body = requestBody();
    byId("curl").querySelector("pre").textContent = asCurl(PATH, body);
    byId("curl").hidden = false;
    copy.textContent = "Copy";
    const reply = await call(PATH, { body, signal });
    byId("answer").replaceChildren(...answerOf(reply));
    byId("decide-note").textContent = factsOf(reply);
    // On a phone the answer is under the form.
    const { top } = byId("answer-card").getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) byId("answer-card").scrollIntoView();
  } catch (error) {
    if (signal.aborted) return;
    byId("decide-note").textContent = "There is no answer. The form says why.";
    showError(error, form);
  }
}

keepAcrossReloads(form);
form.addEventListener("submit", decide);
copy.addEventListener("click", () => {
  // The clipboard's own API is missing from a page that another machine serves over plain HTTP.
  getSelection().selectAllChildren(byId("curl").querySelector("pre"));
  copy.textContent = document.execCommand("copy") ? "Copied" : "Copy it from the selection";
});
fields.task.addEventListener("change", followTask);
fields.kind.addEventListener("change", followTask);
fields.image.addEventListener("change", () => takeImage(fields.image.files[0]));
byId("picture").querySelector("button").addEventListener("click", () => {
  showImage(null);
  fields.image.focus();
});
for (const name of ["dragover", "dragleave", "drop"]) {
  form.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.classList.toggle("dropping", name === "dragover");
    if (name === "drop") takeImage(event.dataTransfer.files[0]);
  });
}
