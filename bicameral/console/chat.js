// The Chat view: one conversation, or two that differ in their steering.

import { aboutModel, events } from "./api.js";
import { byId, counted, element, fillSelect, foldedThought, hint, markCut, numberIn } from "./dom.js";
import { asSentence, keep, keepAcrossReloads, onSubmit, restore } from "./forms.js";

const NEAR_END = 80; // In pixels. A reader who has scrolled further up is left there.
const form = byId("chat-form");
const { messages: box, stop, clear } = form.elements;
const settings = byId("chat-settings").elements;
const noModel = hint("This server has no language model to chat with.");
let sides = [];
let inFlight = null;

export async function showChat(model) {
  form.hidden = byId("chat-settings").hidden = !model;
  noModel.hidden = Boolean(model);
  if (!model) return;
  const offer = await aboutModel("v1/steering", model);
  if (model !== byId("model").value) return;
  const directions = Object.keys(offer?.directions ?? {});
  fillSelect(settings.direction, directions);
  restore(settings.direction);
  settings.compare.disabled = !directions.length;
  settings.compare.checked &&= directions.length > 0;
  byId("no-directions").hidden = directions.length > 0;
  followCompare();
}

function followCompare() {
  const { checked } = settings.compare;
  byId("strengths").hidden = !checked;
  settings.first.disabled = settings.second.disabled = !checked;
}

function following(change) {
  const page = document.documentElement;
  const atEnd = page.scrollHeight - page.scrollTop - innerHeight < NEAR_END;
  change();
  if (atEnd && form.checkVisibility()) scrollTo(0, page.scrollHeight);
}

// A second side starts from the conversation so far, and stays until a new chat.
function openSides(steerings) {
  if (!sides.length) {
    sides.push({ messages: [], card: element("div", { className: "card" }, element("h2")) });
  }
  if (steerings.length > sides.length) {
    sides.push({ messages: sides[0].messages, card: sides[0].card.cloneNode(true) });
  }
  for (const [i, { card }] of sides.entries()) {
    const steered = steerings[i] ? `: ${describe(steerings[i])}` : "";
    card.firstChild.textContent = ["First", "Second"][i] + steered;
    card.firstChild.hidden = sides.length === 1;
  }
  byId("sides").replaceChildren(...sides.map((side) => side.card));
}

const describe = ({ direction, strength }) => `${direction} at ${strength}`;

function tally(steering, usage, finish) {
  const thinking = usage.completion_tokens_details?.reasoning_tokens;
  return [
    steering && describe(steering),
    counted(usage.completion_tokens, "token"),
    thinking && `${thinking} of them thinking`,
    finish === "length" && "cut at the limit",
  ].filter(Boolean).join(" · ");
}

// Gives the reply's text, which is as much as had come if it was stopped.
async function converse(side, asked, steering, signal) {
  const thought = Object.assign(foldedThought(""), { hidden: true });
  const answer = element("p", { className: "text" });
  const note = element("p", { className: "hint", role: "status" }, "Writing…");
  const reply = element("div", { className: "reply" }, thought, answer, note);
  side.card.append(element("p", { className: "text said" }, asked.content), reply);
  const body = {
    model: byId("model").value,
    messages: [...side.messages, asked],
    steering,
    temperature: numberIn(settings.temperature),
    max_tokens: numberIn(settings.max_tokens),
    stream: true,
    stream_options: { include_usage: true },
  };
  let finish;
  try {
    for await (const { choices, usage } of events("v1/chat/completions", { body, signal })) {
      const { content, reasoning } = choices[0]?.delta ?? {};
      finish = choices[0]?.finish_reason ?? finish;
      following(() => {
        if (reasoning) thought.lastChild.append(reasoning);
        if (content) answer.append(content);
        thought.hidden &&= !reasoning;
        if (usage) note.textContent = tally(steering, usage, finish);
      });
    }
  } catch (error) {
    note.textContent = signal.aborted ? "Stopped" : asSentence({ message: error.message });
    if (!signal.aborted) throw error;
  } finally {
    if (!answer.textContent && (!finish || finish === "length")) markCut(thought);
  }
  return answer.textContent;
}

async function send() {
  const steeringOf = (input) => ({ direction: settings.direction.value, strength: numberIn(input) });
  const steerings = settings.compare.checked ? [settings.first, settings.second].map(steeringOf) : [];
  openSides(steerings);
  const all = sides;
  const asked = { role: "user", content: box.value };
  const { signal } = (inFlight = new AbortController());
  box.value = "";
  keep(box);
  stop.disabled = false;
  const speaking = all.slice(0, steerings.length || 1);
  const replies = speaking.map((side, i) => converse(side, asked, steerings[i], signal));
  scrollTo(0, document.documentElement.scrollHeight);
  const results = await Promise.allSettled(replies);
  if (document.activeElement === stop) box.focus();
  stop.disabled = true;

  // The turn joins every side or none, so that they stay comparable.
  const failed = results.find((result) => result.status === "rejected");
  following(() => {
    for (const [i, side] of all.entries()) {
      const content = (results[i] ?? results[0]).value;
      if (!failed) side.messages = [...side.messages, asked, { role: "assistant", content }];
      if (failed && results[i]) side.card.append(hint("This turn is left out of the conversation."));
      if (!failed && !results[i]) side.card.append(hint("A turn was not compared. This side takes the first one's reply."));
    }
  });
  if (!failed) return;
  box.value ||= asked.content;
  keep(box);
  throw failed.reason;
}

noModel.hidden = true;
byId("chat-view").prepend(noModel);
keepAcrossReloads(form);
keepAcrossReloads(byId("chat-settings"));
onSubmit(form, send, byId("chat-settings"));
settings.compare.addEventListener("change", followCompare);
stop.addEventListener("click", () => inFlight?.abort());
clear.addEventListener("click", () => {
  inFlight?.abort();
  sides = [];
  byId("sides").replaceChildren();
});
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
followCompare();
