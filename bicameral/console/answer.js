// Shows a decision: the winner, each option's probability, and any thought.

import { counted, element, foldedThought, labelText, markCut, table, wrapping } from "./dom.js";

const FIRST_ROWS = 10;

function bar(probability, className) {
  const filled = element("div", { className });
  filled.style.width = `${100 * probability}%`;
  const track = element("div", { className: "bar" }, filled);
  return element("div", {}, probability.toFixed(3), track);
}

function bars({ options, probabilities, thinking, choice_index: chosen, choices }) {
  const columns = [["Probability", probabilities, "result"]];
  if (thinking?.system1 && thinking.system2) {
    columns[0][0] = "Result";
    columns.unshift(["System 1", thinking.system1, "system1"], ["System 2", thinking.system2, "system2"]);
  }
  const order = [...options.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
  const rows = order.map((i) => [
    wrapping(options[i], { className: i === chosen || choices?.includes(options[i]) ? "chosen" : "" }),
    ...columns.map(([, values, className]) => bar(values[i], className)),
  ]);
  const made = table(["Option", ...columns.map(([heading]) => heading)], rows);
  made.className = "bars";
  const rest = [...made.tBodies[0].rows].slice(FIRST_ROWS);
  if (!rest.length) return [made];
  for (const row of rest) row.hidden = true;
  const more = element("button", { type: "button", className: "quiet" }, `Show all ${options.length}`);
  more.addEventListener("click", () => {
    for (const row of rest) row.hidden = false;
    more.remove();
  });
  return [made, more];
}

export function answerOf(reply) {
  const probability = reply.choices ? "" : `: ${reply.probabilities[reply.choice_index].toFixed(3)}`;
  const winner = element("p", { className: "headline" }, wrapping(labelText(reply.choices ?? reply.choice)), probability);
  if (reply.thinking?.reasoning === undefined) return [winner, ...bars(reply)];
  const thought = Object.assign(foldedThought(reply.thinking.reasoning), { open: true });
  if (!reply.thinking.finished_within_budget) markCut(thought);
  return [winner, ...bars(reply), thought];
}

export function factsOf(reply) {
  const { usage, thinking } = reply;
  return [
    `${Math.round(1000 * reply.elapsed_seconds)} ms`,
    `${counted(usage.prompt_tokens, "prompt token")} (${usage.cached_tokens} cached)`,
    thinking?.used && counted(thinking.think_tokens, "thinking token"),
    thinking?.used && thinking.model !== reply.model && `thought by ${thinking.model}`,
    thinking?.ended_early && "ended early",
    "label_mass" in reply && `label mass ${reply.label_mass.toFixed(2)}`,
    reply.task && `task ${reply.task}, version ${reply.task_version}`,
    reply.task && `answered by the ${reply.stage} stage`,
    reply.stage_skipped && `no ${reply.stage_skipped.stage} stage: ${reply.stage_skipped.message}`,
    reply.shortlist && `the encoder weighed in on ${counted(reply.shortlist.options.length, "option")}`,
    reply.task_skipped && `task ${reply.task_skipped.task} not used: ${reply.task_skipped.reason}`,
    reply.task_warning,
    "accepted" in reply && (reply.accepted ? "accepted" : `not accepted: ${reply.not_accepted.replace("_", " ")}`),
    reply.calibrated ? "calibrated" : "not calibrated",
  ].filter(Boolean).join(" · ");
}
