// Switches between the views, and holds what they share: the key and the model.

import { call, isKey, isPassing, rememberKey } from "./api.js";
import { showChat } from "./chat.js";
import { showDecide } from "./decide.js";
import { byId, fillSelect } from "./dom.js";
import { asSentence, clearErrors, fieldError, keepAcrossReloads, onSubmit, restore } from "./forms.js";
import { showNoStatus, showStatus } from "./status.js";
import { showTasks } from "./tasks.js";

const RETRY_MS = 2000;
const REFRESH_MS = 2000;
const PATIENCE_MS = 5000;
const VIEWS = new Map([
  ["#decide", showDecide],
  ["#tasks", showTasks],
  ["#chat", showChat],
  ["#status", showStatus],
]);
let modelless = false; // The server has no language model. Each view then gets "" for one.
let turn = 0;
let refusedAt = 0; // The turn in which a key was last refused.

function currentView() {
  const [view] = location.hash.split("/");
  return VIEWS.has(view) ? view : "#decide";
}

// Runs `work` later, unless the user has gone elsewhere by then.
function later(work, own, delay) {
  setTimeout(() => own === turn && !document.hidden && work(), delay);
}

function sayIfLoading(deployments, own) {
  const chosen = deployments.find((one) => one.model === byId("model").value);
  const waits = chosen && !chosen.running && !byId("model-form").hidden;
  const state = chosen?.starting ? "is loading" : "is not loaded";
  const notice = `${chosen?.model} ${state}. Its first answer can take minutes.`;
  byId("loading").textContent = waits ? notice : "";
  const again = () => call("v1/status").then((now) => now.deployments, () => deployments);
  if (waits) later(async () => sayIfLoading(await again(), own), own, RETRY_MS);
}

async function show() {
  const own = ++turn;
  const view = currentView();
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === view ? "page" : null;
    document.querySelector(`${link.hash}-view`).hidden = link.hash !== view;
  }
  const usesModel = view === "#decide" || view === "#chat";
  byId("model-form").hidden = !usesModel || modelless;
  try {
    const status = await call("v1/status", { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (own !== turn) return;
    const models = status.deployments.map((one) => one.model).filter(Boolean);
    modelless = !models.length;
    byId("model-form").hidden = !usesModel || modelless;
    fillSelect(byId("model"), models);
    restore(byId("model"));
    sayIfLoading(status.deployments, own);
    await VIEWS.get(view)(byId("model").value, status);
    if (own !== turn) return;
    if (refusedAt !== own) byId("key-form").hidden = true;
    byId("failure").textContent = "";
    if (view === "#status") later(show, own, REFRESH_MS);
  } catch (error) {
    if (own !== turn) return;
    const passing = isPassing(error);
    if (passing && view === "#status") showNoStatus();
    byId("failure").textContent = asSentence(error) + (passing ? " Trying again…" : "");
    if (passing) later(show, own, RETRY_MS);
  }
}

addEventListener("unauthorized", () => {
  refusedAt = turn;
  byId("key-form").hidden = false;
  byId("key").focus();
});
onSubmit(byId("key-form"), () => {
  const key = byId("key").value.trim();
  byId("key").value = "";
  if (!isKey(key)) {
    throw fieldError("key", "has a character that no key has, perhaps an invisible one. Copy it again");
  }
  rememberKey(key);
  byId("failure").textContent = "";
  for (const form of new Set([...document.querySelectorAll(".key-error")].map((one) => one.closest("form")))) {
    clearErrors(form);
    form.dispatchEvent(new Event("newkey"));
  }
  show();
});
keepAcrossReloads(byId("model-form"));
addEventListener("hashchange", show);
document.addEventListener("visibilitychange", () => {
  // A task's page is left as it is: a file dialog hides the tab on a phone.
  const keeps = currentView() === "#tasks" && !byId("failure").textContent;
  if (!document.hidden && !keeps) show();
});
byId("model").addEventListener("change", show);
show();
