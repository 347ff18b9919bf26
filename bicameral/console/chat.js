// The Chat view: one conversation, or two that differ in their steering.

import { aboutModel, events } from "./api.js";
import { byId, counted, element, fillSelect, foldedThought, numberIn } from "./dom.js";

const form = byId("chat-form");
const fields = form.elements;
let sides = [];
let inFlight = null;

export async function showChat(model) {
  const offer = await aboutModel("v1/steering", model);
  if (model !== byId("model").value) return;
  const directions = Object.keys(offer?.directions ?? {});
  fillSelect(fields.direction, directions);
  fields.compare.disabled = !directions.length;
  fields.compare.checked &&= directions.length > 0;
  byId("no-directions").hidden = directions.length > 0;
  followCompare();
}

// A second side starts from the conversation so far.
function followCompare() {
  const { checked } = fields.compare;
  byId("strengths").hidden = !checked;
  fields.first.disabled = fields.second.disabled = !checked;
  if (!checked) sides.length = Math.min(sides.length, 1);
  if (checked && sides.length === 1 && !inFlight) {
    sides.push({ messages: [...sides[0].messages], card: sides[0].card.cloneNode(true) });
  }
  byId("sides").replaceChildren(...sides.map((side) => side.card));
}

function tally(steering, usage, finish) {
  const thinking = usage.completion_tokens_details?.reasoning_tokens;
  return [
    steering && `${steering.direction} at ${steering.strength}`,
    counted(usage.completion_tokens, "token"),
    thinking && `${thinking} of them thinking`,
    finish === "length" && "cut at the limit",
  ].filter(Boolean).join(" · ");
}

// Gives whether the turn became part of the conversation.
async function converse(side, text, steering, signal) {
  const thought = Object.assign(foldedThought(""), { hidden: true });
  const answer = element("p", { className: "text" });
  const note = element("p", { className: "hint", role: "status" }, "Writing…");
  const reply = element("div", { className: "reply" }, thought, answer, note);
  side.card.append(element("p", { className: "text said" }, text), reply);
  const messages = [...side.messages, { role: "user", content: text }];
  const body = JSON.stringify({
    model: byId("model").value,
    messages,
    steering,
    temperature: numberIn(fields.temperature),
    max_tokens: numberIn(fields.tokens),
    stream: true,
    stream_options: { include_usage: true },
  });
  let finish;
  try {
    for await (const { choices, usage } of events("v1/chat/completions", { body, signal })) {
      const { content, reasoning } = choices[0]?.delta ?? {};
      finish = choices[0]?.finish_reason ?? finish;
      if (reasoning) thought.lastChild.append(reasoning);
      if (content) answer.append(content);
      thought.hidden &&= !reasoning;
      if (usage) note.textContent = tally(steering, usage, finish);
    }
  } catch (error) {
    note.textContent = signal.aborted ? "Stopped" : error.message;
    if (!signal.aborted) {
      note.className = "error";
      return false;
    }
  }
  side.messages = [...messages, { role: "assistant", content: answer.textContent }];
  return true;
}

async function send(event) {
  event.preventDefault();
  if (inFlight) return;
  if (!sides.length) sides.push({ messages: [], card: element("div", { className: "card" }) });
  followCompare();
  const text = fields.message.value;
  const steeringOf = (input) => ({ direction: fields.direction.value, strength: numberIn(input) });
  const steerings = fields.compare.checked ? [fields.first, fields.second].map(steeringOf) : [];
  const { signal } = (inFlight = new AbortController());
  fields.message.value = "";
  fields.stop.disabled = false;
  fields.send.ariaDisabled = "true";
  const kept = await Promise.all(sides.map((side, i) => converse(side, text, steerings[i], signal)));
  if (!kept.some(Boolean)) fields.message.value ||= text;
  if (document.activeElement === fields.stop) fields.message.focus();
  fields.stop.disabled = true;
  fields.send.ariaDisabled = inFlight = null;
}

form.addEventListener("submit", send);
fields.compare.addEventListener("change", followCompare);
fields.stop.addEventListener("click", () => inFlight?.abort());
fields.clear.addEventListener("click", () => {
  inFlight?.abort();
  sides = [];
  followCompare();
});
fields.message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
followCompare();
