// Switches between the views, and holds what they share: the key and the model.

import { call, rememberKey } from "./api.js";
import { showChat } from "./chat.js";
import { showDecide } from "./decide.js";
import { byId, fillSelect } from "./dom.js";
import { showStatus } from "./status.js";

const VIEWS = new Map([["#decide", showDecide], ["#chat", showChat], ["#status", showStatus]]);

async function show() {
  const current = VIEWS.has(location.hash) ? location.hash : "#decide";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === current ? "page" : null;
    document.querySelector(`${link.hash}-view`).hidden = link.hash !== current;
  }
  byId("failure").textContent = "";
  try {
    const { deployments } = await call("v1/status");
    byId("key-form").hidden = true;
    fillSelect(byId("model"), deployments.map((one) => one.model).filter(Boolean));
    await VIEWS.get(current)(byId("model").value);
  } catch (error) {
    byId("failure").textContent = error.message;
  }
}

addEventListener("unauthorized", () => {
  byId("key-form").hidden = false;
  byId("key").focus();
});
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  rememberKey(byId("key").value.trim());
  show();
});
addEventListener("hashchange", show);
byId("model").addEventListener("change", show);
show();
