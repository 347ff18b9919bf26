// The Status view. It asks only the models that are running, so that it wakes none.

import { aboutModel, call, send } from "./api.js";
import { byId, card, hint, scrollingTable, wrapping } from "./dom.js";
import { asSentence } from "./forms.js";

const DECISIONS = /^ray_bicameral_decisions_total\{(?:.*,)?model=("(?:[^"\\]|\\.)*").*\} (\S+)/gm;

function tableCard(title, headings, rows) {
  return card(title, rows.length ? scrollingTable(headings, rows) : hint("None"));
}

function stateOf({ down, running, starting, stopping }) {
  const changes = [starting && `${starting} starting`, stopping && `${stopping} stopping`];
  const state = down ? "down" : running ? "serving" : "asleep";
  return [state, ...changes].filter(Boolean).join(", ");
}

async function decisionsByModel() {
  const counts = new Map();
  for (const [, quoted, count] of (await (await send("metrics")).text()).matchAll(DECISIONS)) {
    const model = JSON.parse(quoted);
    counts.set(model, (counts.get(model) ?? 0) + Number(count));
  }
  return counts;
}

async function modelCards(deployments) {
  const describe = ({ model, running }) => {
    const about = (path) => (running ? aboutModel(path, model) : null);
    return Promise.all([model, running, about("v1/decide/info"), about("v1/steering")]);
  };
  const described = deployments.filter((one) => one.model).map(describe);
  if (!described.length) return [card("Models", hint("This server has no language model."))];
  const [counts, ...models] = await Promise.all([decisionsByModel().catch(() => null), ...described]);
  const rows = models.map(([model, running, info]) => [
    wrapping(model),
    running ? (info?.protocol ?? "none") : "not loaded",
    info?.system2_available ? "yes" : "–",
    counts ? (counts.get(model) ?? 0) : "–",
  ]);
  const directions = models.flatMap(([model, , , offer]) =>
    Object.entries(offer?.directions ?? {}).map(([name, { attention, mlp }]) => [
      name,
      wrapping(model),
      new Set([...attention, ...mlp]).size,
    ]),
  );
  return [
    tableCard("Models", ["Model", "Protocol", "Thinks", "Decisions"], rows),
    tableCard("Directions", ["Direction", "Model", "Layers"], directions),
  ];
}

async function taskCard() {
  const rows = (await call("v1/tasks")).tasks.map(({ name, question, live, versions }) => [
    name,
    question ?? "–",
    live ?? "none",
    versions.find((one) => one.version === live)?.method ?? "–",
  ]);
  return [tableCard("Tasks", ["Task", "Question", "Live version", "Method"], rows)];
}

export async function showStatus(_, { deployments, dashboard }) {
  byId("dashboard").hidden = !dashboard;
  byId("dashboard").firstElementChild.href = dashboard;
  const replicas = deployments.map((one) => [one.name, one.running, stateOf(one)]);
  // The replicas matter most when the rest cannot be had.
  const failed = (title) => (error) => [card(title, hint(asSentence(error)))];
  const others = [modelCards(deployments).catch(failed("Models")), taskCard().catch(failed("Tasks"))];
  const cards = [tableCard("Replicas", ["Deployment", "Running", "State"], replicas)];
  cards.push(...(await Promise.all(others)).flat());
  // A card that has not changed keeps its focus and its scroll position.
  const shown = byId("status-cards");
  if (shown.children.length !== cards.length) return shown.replaceChildren(...cards);
  cards.forEach((one, i) => one.isEqualNode(shown.children[i]) || shown.children[i].replaceWith(one));
}
