// The Status view. It asks only the models that are running, so that it wakes none.

import { aboutModel, call } from "./api.js";
import { byId, element, table } from "./dom.js";

const REFRESH_MS = 5000;
const view = byId("status-view");
const replicasCard = element("div", { className: "card" });

function card(title, headings, rows) {
  const content = rows.length ? table(headings, rows) : element("p", { className: "hint" }, "None");
  return element("div", { className: "card" }, element("h2", {}, title), content);
}

function stateOf({ down, running, starting, stopping }) {
  const changes = [starting && `${starting} starting`, stopping && `${stopping} stopping`];
  const state = down ? "down" : running ? "serving" : "asleep";
  return [state, ...changes].filter(Boolean).join(", ");
}

function showReplicas(deployments) {
  const rows = deployments.map((one) => [one.name, one.running, stateOf(one)]);
  replicasCard.replaceChildren(...card("Replicas", ["Deployment", "Running", "State"], rows).children);
}

async function describe({ model, running }) {
  const about = (path) => (running ? aboutModel(path, model) : null);
  const [info, offer] = await Promise.all([about("v1/decide/info"), about("v1/steering")]);
  const deciding = info ? `${info.protocol}, up to ${info.max_options} options` : "no";
  const tasks = Object.entries(info?.tasks ?? {});
  const directions = Object.entries(offer?.directions ?? {});
  return {
    model: [model, running ? deciding : "not loaded", info?.system2_available ? "yes" : "–"],
    tasks: tasks.map(([name, task]) => [name, model, task.question, task.method]),
    directions: directions.map(([name, { attention, mlp }]) => [
      name,
      model,
      new Set([...attention, ...mlp]).size,
    ]),
  };
}

export async function showStatus() {
  const { deployments, dashboard } = await call("v1/status");
  const models = await Promise.all(deployments.filter((one) => one.model).map(describe));
  const link = element("a", { href: dashboard, target: "_blank" }, "Open the Ray dashboard");
  const hint = element("span", { className: "hint" }, " Its token is in ~/.ray/auth_token.");
  showReplicas(deployments);
  view.replaceChildren(
    element("p", { hidden: !dashboard }, link, hint),
    replicasCard,
    card("Models", ["Model", "Decisions", "System 2"], models.map((one) => one.model)),
    card("Tasks", ["Task", "Model", "Question", "Method"], models.flatMap((one) => one.tasks)),
    card("Directions", ["Direction", "Model", "Layers"], models.flatMap((one) => one.directions)),
  );
}

setInterval(() => {
  if (view.hidden || document.hidden || !byId("key-form").hidden) return;
  call("v1/status").then(
    ({ deployments }) => showReplicas(deployments),
    (error) => replicasCard.replaceChildren(element("p", { className: "error" }, error.message)),
  );
}, REFRESH_MS);
