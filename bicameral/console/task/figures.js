// How good a version is, on the rows that its fit held out.

import { card, counted, element, hint, labelText, percent, scrollingTable, wrapping } from "../dom.js";

const PLOT = { left: 48, right: 300, top: 10, bottom: 150 };

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function errorChart(points) {
  const most = Math.ceil(Math.max(0.01, ...points.map((one) => one.error)) * 20) / 20;
  const x = (coverage) => PLOT.left + coverage * (PLOT.right - PLOT.left);
  const y = (error) => PLOT.bottom - (error / most) * (PLOT.bottom - PLOT.top);
  const axes = [0, 0.5, 1].flatMap((step) => [
    shape("line", { x1: x(0), x2: x(1), y1: y(step * most), y2: y(step * most) }),
    shape("text", { x: x(0) - 6, y: y(step * most) + 4, "text-anchor": "end" }, percent(step * most)),
    shape("text", { x: x(step), y: PLOT.bottom + 17, "text-anchor": "middle" }, percent(step)),
  ]);
  const title = shape("text", { x: x(0.5), y: PLOT.bottom + 35, "text-anchor": "middle" }, "Share of rows answered, surest first");
  const line = shape("polyline", { points: points.map((one) => `${x(one.coverage)},${y(one.error)}`).join(" ") });
  const inWords = points.map((one) => `${percent(one.error)} wrong at ${percent(one.coverage)}`).join(", ");
  const attributes = { class: "chart", viewBox: "0 0 320 190", role: "img", "aria-label": inWords };
  return shape("svg", attributes, ...axes, title, line);
}

function stagesCard(stages) {
  const rows = stages.map(({ stage, kept, share, tokens, accuracy }) =>
    kept ? [stage, percent(share), Math.round(tokens), percent(accuracy)] : [stage, "left out", "–", "–"],
  );
  return card(
    "Stages",
    hint("Each passes on the texts that it is unsure of. Its cost is the tokens that it computes, averaged over all texts."),
    scrollingTable(["Stage", "Takes", "Tokens a text", "Right so far"], rows),
    ...stages.filter((one) => one.reason).map((one) => hint(`The ${one.stage} stage: ${one.reason}.`)),
  );
}

// `linkTo` gives the address of the rows that match some filters. It is null if they cannot be shown.
export function figuresOf(fitted, linkTo) {
  const { version, kind, held_out: figures, reason, stages, pool, teacher } = fitted;
  const { constant_answer: constant, constant_accuracy: baseline, never_given: never, held_out_by_model: byModel } = fitted;
  const named = (label) => wrapping(labelText(label, kind));
  const title = `How good version ${version} is`;
  if (!figures) return [card(title, hint("It has too few rows to measure. Add at least three for each label, and ten in all."))];
  const [low, high] = figures.accuracy_interval.map(percent);
  const summary = card(
    title,
    element("p", { className: "headline" }, `${percent(figures.accuracy)} right`),
    hint(`Likely between ${low} and ${high}, from ${counted(figures.rows, "row")}, each scored by a fit that had not seen it. Real traffic is often harder, so certify before you act on answers.`),
    hint(byModel ? "That is only its agreement with a model's labels." : ""),
    hint(constant ? `Always answering “${labelText(constant, kind)}” would be ${percent(baseline)} right.` : ""),
    hint(never?.length ? `It never gave these labels: ${never.join(", ")}.` : ""),
    hint(teacher ? `A model labelled ${counted(teacher.texts, "text")}, and was sure enough of ${teacher.confident}.` : ""),
    hint(pool ? `It ${pool.used ? "learnt" : "did not learn"} from ${counted(pool.texts, "unlabelled text")}.` : ""),
    hint(reason ? `Method: ${reason}.` : ""),
  );
  if (figures.error_by_coverage.length) {
    summary.append(element("h3", {}, "Error against coverage"), errorChart(figures.error_by_coverage));
  }
  const worstFirst = figures.labels.toSorted((a, b) => (a.recall ?? 2) - (b.recall ?? 2));
  const labels = worstFirst.map((one) => [named(one.label), one.rows, percent(one.precision), percent(one.recall)]);
  const texts = ({ label, choice, rows }) => (linkTo ? element("a", { href: linkTo({ label, predicted: choice }) }, `See ${rows}`) : rows);
  const confusions = figures.confusions.map((one) => [named(one.label), named(one.choice), texts(one)]);
  const details = card(
    "Each label",
    hint("Precision: how often it is right when it is chosen. Recall: how many of its rows are found."),
    scrollingTable(["Label", "Rows", "Precision", "Recall"], labels),
    element("h3", {}, "Commonest confusions"),
    confusions.length ? scrollingTable(["Label", "Taken for", "Rows"], confusions) : hint("None"),
  );
  return [summary, details, ...(stages ? [stagesCard(stages)] : [])];
}
