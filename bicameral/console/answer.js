// Shows a decision: the winner, each option's probability, and any thought.

import { counted, element, foldedThought, hint, labelText, markCut, scrollingTable, table, wrapping } from "./dom.js";

const FIRST_ROWS = 10;
const REASONS = {
  uncertified: "This version has no certificate for the task's error limit.",
  withdrawn: "This version's certificate was withdrawn.",
  model_changed: "The model has changed since this version was fitted.",
  out_of_scope: "The text is unlike the task's rows.",
  not_covered: "No promise covers this answer.",
  unsure: "The task is not sure enough.",
  thinking: "The answer comes from a thought, which the certificate does not cover.",
  overridden: "The request changed how the version works.",
  stage_unavailable: "A stage that this text needs is down or busy.",
  too_long: "The text is too long for a stage that it needs.",
};

// Why a task's answer is not accepted.
export const reasonOf = (reply) => REASONS[reply.not_accepted] ?? "The task has no error limit, so it promises nothing.";

function bar(probability, className) {
  const filled = element("div", { className });
  filled.style.width = `${100 * probability}%`;
  const track = element("div", { className: "bar" }, filled);
  return element("div", {}, probability.toFixed(3), track);
}

function bars({ kind, options, probabilities, thinking, choice_index: chosen, choices }) {
  const columns = [["Probability", probabilities, "result"]];
  if (thinking?.system1 && thinking.system2) {
    columns[0][0] = "Result";
    columns.unshift(["System 1", thinking.system1, "system1"], ["System 2", thinking.system2, "system2"]);
  }
  const order = [...options.keys()].sort((a, b) => (kind === "score" ? a - b : probabilities[b] - probabilities[a]));
  const rows = order.map((i) => [
    wrapping(labelText(options[i], kind), { className: i === chosen || choices?.includes(options[i]) ? "chosen" : "" }),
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

function headOf(reply) {
  const probability = reply.choices ? "" : `: ${reply.probabilities[reply.choice_index].toFixed(3)}`;
  const winner = element("p", { className: "headline" }, wrapping(labelText(reply.choices ?? reply.choice, reply.kind)), probability);
  if (!reply.task) return [winner];
  const verdict = element("p", { className: `headline ${reply.accepted ? "safe" : "unsafe"}` }, reply.accepted ? "Safe to act on" : "Not safe to act on");
  return [verdict, hint(reply.accepted ? "" : reasonOf(reply)), Object.assign(winner, { className: "winner" })];
}

export function answerOf(reply) {
  const parts = [...headOf(reply), ...bars(reply)];
  if (reply.neighbours) {
    const rows = reply.neighbours.map((one) => [one.state, wrapping(labelText(one.label, reply.kind)), one.similarity.toFixed(2)]);
    parts.push(scrollingTable(["Nearest rows", "Label", "Likeness"], rows));
  }
  if (reply.thinking?.reasoning === undefined) return parts;
  const thought = Object.assign(foldedThought(reply.thinking.reasoning), { open: true });
  if (!reply.thinking.finished_within_budget) markCut(thought);
  return [...parts, thought];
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
    reply.calibrated ? "calibrated" : "not calibrated",
  ].filter(Boolean).join(" · ");
}
