// The Decide view.

import { aboutModel, asCurl, call } from "./api.js";
import { byId, counted, element, fillSelect, foldedThought, numberIn, table } from "./dom.js";

const PATH = "v1/decide";
const form = byId("decide-form");
const fields = form.elements;
let tasks = new Map();
let image = null;
let inFlight = null;

export async function showDecide(model) {
  const info = await aboutModel(`${PATH}/info`, model);
  if (model !== byId("model").value) return;
  tasks = new Map(Object.entries(info?.tasks ?? {}));
  fillSelect(fields.task, ["", ...tasks.keys()], (name) => name || "None");
  followTask();
}

function followTask() {
  const task = tasks.get(fields.task.value);
  if (task) {
    fields.kind.value = task.kind;
    fields.question.value = task.question;
    fields.options.value = task.options.join("\n");
  }
  for (const name of ["kind", "question", "options"]) fields[name].disabled = Boolean(task);
  fields.options.parentElement.hidden = fields.kind.value !== "choice";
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
  const typed = fields.state.value;
  let parsed = typed;
  try {
    if (fields.json.checked) parsed = JSON.parse(typed);
  } catch (error) {
    throw new Error(`the state is not JSON: ${error.message}`);
  }
  const own = fields.json.checked ? typed.trim() : JSON.stringify(typed);
  if (!image) return own;
  const parts = Array.isArray(parsed) ? own.slice(1, -1).trim() : own;
  return `[${[JSON.stringify({ image }), parts].filter(Boolean).join(", ")}]`;
}

function requestBody() {
  const body = { model: byId("model").value };
  if (fields.task.value) {
    body.task = fields.task.value;
  } else {
    Object.assign(body, { kind: fields.kind.value, question: fields.question.value });
    const lines = fields.options.value.split("\n").map((line) => line.trim());
    if (body.kind === "choice") body.options = lines.filter(Boolean);
  }
  const thinking = fields.thinking.value;
  const budget = numberIn(fields.budget);
  Object.assign(body, { thinking, think_budget: budget, return_reasoning: true, debug: true });
  const written = Object.entries(body)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  return `{\n  ${[...written, `"state": ${stateAsJson()}`].join(",\n  ")}\n}`;
}

function bar(probability, className) {
  const filled = element("div", { className });
  filled.style.width = `${100 * probability}%`;
  const track = element("div", { className: "bar" }, filled);
  return element("div", {}, probability.toFixed(3), track);
}

function bars({ options, probabilities, thinking, choice_index: chosen }) {
  // Without a thought, System 1's answer is the result.
  const first = thinking?.system1 ?? probabilities;
  const rows = options.map((option, i) => [
    element("span", { className: i === chosen ? "chosen" : "" }, option),
    bar(first[i], "system1"),
    thinking?.system2 ? bar(thinking.system2[i], "system2") : "–",
    bar(probabilities[i], "result"),
  ]);
  const made = table(["Option", "System 1", "System 2", "Result"], rows);
  return Object.assign(made, { className: "bars" });
}

function showAnswer(reply) {
  const { usage, thinking } = reply;
  const facts = [
    `${Math.round(1000 * reply.elapsed_seconds)} ms`,
    `${counted(usage.prompt_tokens, "prompt token")} (${usage.cached_tokens} cached)`,
    thinking?.used && counted(thinking.think_tokens, "thinking token"),
    thinking?.used && thinking.model !== reply.model && `thought by ${thinking.model}`,
    thinking?.ended_early && "ended early",
    "label_mass" in reply && `label mass ${reply.label_mass.toFixed(2)}`,
    reply.task && `task ${reply.task}`,
    reply.task_skipped && `task ${reply.task_skipped.task} not used: ${reply.task_skipped.reason}`,
    reply.task_warning,
    "accepted" in reply && (reply.accepted ? "accepted" : "not accepted"),
    reply.calibrated ? "calibrated" : "not calibrated",
  ];
  byId("decide-note").textContent = facts.filter(Boolean).join(" · ");
  const thought = thinking?.used ? [foldedThought(thinking.reasoning)] : [];
  for (const folded of thought) folded.open = true;
  byId("answer").replaceChildren(element("h2", {}, reply.choice), bars(reply), ...thought);
}

async function decide(event) {
  event.preventDefault();
  inFlight?.abort();
  const { signal } = (inFlight = new AbortController());
  byId("answer").replaceChildren();
  byId("decide-error").textContent = "";
  byId("decide-note").textContent = "Deciding…";
  byId("curl").hidden = true;
  try {
    const body = requestBody();
    byId("curl").querySelector("pre").textContent = asCurl(PATH, body);
    byId("curl").hidden = false;
    showAnswer(await call(PATH, { body, signal }));
  } catch (error) {
    if (signal.aborted) return;
    byId("decide-note").textContent = "";
    byId("decide-error").textContent = error.message;
  }
}

form.addEventListener("submit", decide);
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
