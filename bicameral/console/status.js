// The Status view. It asks only the models that are running, so that it wakes none.

import { aboutModel, call } from "./api.js";
import { byId, card, hint, scrollingTable, sync, wrapping } from "./dom.js";
import { asSentence } from "./forms.js";

const PATIENCE_MS = 4000;
const WORK = { reads: "decisions", thoughts: "thoughts", replies: "chat", texts: "texts" };
let updated = null;

function tableCard(title, headings, rows, ...notes) {
  return card(title, rows.length ? scrollingTable(headings, rows, "stacks") : hint("None"), ...notes.map(hint));
}

function stateOf({ down, running, starting, stopping }) {
  const changes = [starting && `${starting} starting`, stopping && `${stopping} stopping`];
  const state = down ? "down" : running ? "serving" : "asleep";
  return [state, ...changes].filter(Boolean).join(", ");
}

function loadCard(load, routers) {
  const rows = load.map(({ model, queue, running, waiting, rate, seconds }) => [
    wrapping(`${model}: ${WORK[queue]}`),
    running,
    waiting,
    Math.round(60 * rate),
    seconds === null ? "–" : seconds < 1 ? `${Math.round(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`,
  ]);
  const note = routers > 1 ? `This is the share of one Router, of ${routers}.` : "";
  return tableCard("Load", ["Work", "Running", "Waiting", "Done a minute", "Usual time"], rows, note);
}

async function modelCards(deployments, signal) {
  const describe = ({ model, running }) => {
    const about = (path) => (running ? aboutModel(path, model, {}, signal) : null);
    return Promise.all([model, running, about("v1/decide/info"), about("v1/steering")]);
  };
  const models = await Promise.all(deployments.filter((one) => one.model).map(describe));
  if (!models.length) return [card("Models", hint("This server has no language model."))];
  const rows = models.map(([model, running, info]) => [wrapping(model), running ? (info?.protocol ?? "none") : "not loaded", info?.system2_available ? "yes" : "no"]);
  const directions = models.flatMap(([model, , , offer]) =>
    Object.entries(offer?.directions ?? {}).map(([name, { attention, mlp }]) => [name, wrapping(model), new Set([...attention, ...mlp]).size]),
  );
  return [tableCard("Models", ["Model", "Protocol", "Thinks"], rows), tableCard("Directions", ["Direction", "Model", "Layers"], directions)];
}

async function taskCard(signal) {
  const rows = (await call("v1/tasks", { signal })).tasks.map(({ name, question, live, versions }) => [
    name,
    question ?? "–",
    live ?? "none",
    versions.find((one) => one.version === live)?.method ?? "–",
  ]);
  return [tableCard("Tasks", ["Task", "Question", "Live version", "Method"], rows)];
}

export function showNoStatus() {
  byId("status-time").textContent = `The server is down or out of reach.${updated ? ` It last answered at ${updated}.` : ""}`;
  for (const id of ["status-now", "status-models", "status-tasks"]) byId(id).replaceChildren();
}

export async function showStatus(_, { deployments, dashboard, load }) {
  updated = new Date().toLocaleTimeString();
  byId("status-time").textContent = `Updated at ${updated}.`;
  byId("dashboard").hidden = !dashboard;
  byId("dashboard").firstElementChild.href = dashboard;
  const replicas = deployments.map((one) => [wrapping(one.name), one.running, stateOf(one)]);
  // These come first, and never wait for the rest.
  sync(byId("status-now"), tableCard("Replicas", ["Deployment", "Running", "State"], replicas), loadCard(load, deployments[0].running));
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const fill = async (id, title, cards) => sync(byId(id), ...(await cards.catch((error) => [card(title, hint(asSentence(error)))])));
  await Promise.all([fill("status-models", "Models", modelCards(deployments, signal)), fill("status-tasks", "Tasks", taskCard(signal))]);
}
