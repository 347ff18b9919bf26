// A task's versions: fitting one, trying it, its figures, and making it live.

import { answerOf, factsOf } from "../answer.js";
import { call } from "../api.js";
import { element, hint, numberIn, percent, scrollingTable, setText, sync, template } from "../dom.js";
import { actionButton, asSentence, attempt, onSubmit } from "../forms.js";
import { figuresOf } from "./figures.js";

const markup = await template("task/overview.html");

const limitOf = ({ max_error: limit, min_recall: recalls }) => (typeof limit === "number" && !recalls ? `at ${percent(limit)}` : "by label");

function methodOf({ stages, features, kind }) {
  const kept = stages?.filter((one) => one.kept).map((one) => one.stage).join();
  return kind === "multilabel" || !kept ? features : kept;
}

export function overviewTab(page) {
  const { root, find } = markup();
  const [versions, trying] = ["versions", "try"].map(find);
  const { features, max_share: share, teacher, rollback } = versions.elements;
  let chosen = null; // The number of the version on show. Null follows the newest that is ready.
  let shown = null;
  let turn = 0;

  async function update() {
    const own = ++turn;
    const ready = page.task.versions.filter((one) => one.status === "ready").map((one) => one.version);
    const fitting = page.task.versions.find((one) => one.status === "fitting")?.version;
    const details = (number) => (number === page.task.live ? page.live : number && call(page.path("versions", number)));
    const [version, fit] = await Promise.all([ready.includes(chosen) ? chosen : ready.at(-1), fitting].map(details));
    if (own !== turn) return;
    if (!shown && version) features.value = methodOf(version);
    if (!features.value || features.selectedOptions[0].disabled) features.value = "auto";
    if (version?.digest !== shown?.digest || version?.accepts !== shown?.accepts) find("tried").replaceChildren();
    shown = version;
    trying.hidden = !version;
    setText(trying.firstElementChild, `Try version ${version?.version}`);
    // The rows keep only the predictions of the latest fit.
    const linkTo = version?.version === ready.at(-1) && page.task.source !== "folder" ? (query) => page.link("rows", query) : null;
    sync(find("figures"), ...(version ? figuresOf(version, linkTo) : []));
    showVersions();
    showFit(fit);
  }

  function showFit(fit) {
    const [stage, bar] = find("fit-progress").children;
    const newest = page.task.versions.at(-1);
    find("fit-progress").hidden = !fit;
    setText(stage, `Fitting version ${fit?.version}: ${fit?.stage ?? "waiting"}`);
    bar.value = fit?.progress ?? 0;
    setText(find("fit-failure"), newest?.error ? asSentence({ message: `version ${newest.version} failed: ${newest.error}` }) : "");
    teacher.parentElement.hidden = !page.hasModel || !(page.task.texts || page.task.logged);
    share.parentElement.hidden = !features.value.includes(",");
  }

  async function look(version) {
    chosen = version;
    await page.refresh();
    versions.querySelector('[aria-pressed="true"]')?.focus();
  }

  async function makeLive(version, isRollback = false) {
    const send = (force) => call(page.path("live"), { method: "PUT", body: { version, rollback: isRollback, force } });
    try {
      await send(false);
    } catch (error) {
      const [cause, remedy] = error.message.split(" Certify it first");
      if (remedy === undefined) throw error;
      if (!confirm(`${asSentence({ message: cause })} Make it live all the same?`)) return;
      await send(true);
    }
    await look(version);
  }

  async function remove(version, verb) {
    if (!confirm(`${verb} version ${version}? This cannot be undone.`)) return;
    await call(page.path("versions", version), { method: "DELETE" });
    await page.refresh();
  }

  function showVersions() {
    const { task } = page;
    const rows = task.versions.toReversed().map(({ version, status, certificate, accepts }) => {
      const button = (text, work) => actionButton(versions, text, work, { ariaLabel: `${text}: version ${version}` });
      const verb = status === "fitting" ? "Cancel" : "Delete";
      const removal = button(verb, () => remove(version, verb));
      if (status !== "ready") return [`Version ${version}`, status, removal];
      const actions = element("div", { className: "row tight" }, button("Make live", () => makeLive(version)), removal);
      return [
        actionButton(versions, `Version ${version}`, () => look(version), { ariaPressed: version === shown?.version }),
        accepts ? limitOf(certificate) : "no",
        version === task.live ? element("strong", {}, "live") : actions,
      ];
    });
    sync(find("version-list"), rows.length ? scrollingTable(["Show", "Certified", "State"], rows) : hint("None yet."));
    rollback.hidden = !task.previous;
    setText(rollback, `Roll back to version ${task.previous}`);
  }

  function method() {
    if (features.value === "stages") return { stages: "auto" };
    if (share.parentElement.hidden) return { features: features.value };
    const [first, ...later] = features.value.split(",");
    return { stages: [first, ...later.map((stage) => ({ stage, max_share: (numberIn(share) ?? 100) / 100 }))] };
  }

  for (const option of features.options) {
    option.disabled = !["auto", "encoder"].includes(option.value) && (!page.hasModel || page.task.kind === "multilabel");
  }
  features.addEventListener("change", () => (share.parentElement.hidden = !features.value.includes(",")));
  rollback.addEventListener("click", () => attempt(versions, () => makeLive(page.task.previous, true)));

  onSubmit(versions, async () => {
    const taught = teacher.checked && !teacher.parentElement.hidden ? { teacher: {} } : {};
    await call(page.path("versions"), { body: { ...method(), ...taught, promote: !page.task.live } });
    chosen = null;
    await page.refresh();
  });

  onSubmit(trying, async () => {
    const { version, digest, stages } = shown;
    const { state, explain } = trying.elements;
    find("tried").replaceChildren();
    // What is typed to test is not traffic, and must not certify or count as drift.
    const body = { task: page.name, task_version: version, state: state.value, explain: explain.checked, log_decision: false };
    if (!stages?.some((one) => one.kept && one.stage === "thinking")) body.thinking = "off";
    // With the task, so that the page's first line agrees with the answer.
    const [reply] = await Promise.all([call("v1/decide", { body }), page.refresh()]);
    if (digest === shown?.digest) find("tried").replaceChildren(...answerOf(reply), hint(factsOf(reply)));
  });

  onSubmit(find("delete-task"), async () => {
    if (!confirm(`Delete ${page.name}, with its rows, versions and log? This cannot be undone.`)) return;
    await call(page.path(), { method: "DELETE" });
    if (root.isConnected) location.hash = "#tasks";
  });
  return { root, update };
}
