// The Chat view: one conversation, or two that differ in their steering. Each turn is one row.

import { aboutModel, events } from "./api.js";
import { byId, counted, element, fillSelect, foldedThought, hint, markCut, numberIn } from "./dom.js";
import { asSentence, keep, keepAcrossReloads, onSubmit, restore } from "./forms.js";

const NEAR_END = 80; // In pixels. A reader who has scrolled further up is left there.
const KEPT = "bicameral-chat";
const form = byId("chat-form");
const { messages: box, stop, clear } = form.elements;
const settings = byId("chat-settings").elements;
const noModel = hint("This server has no language model to chat with.");
// Each has what was `asked`, a reply for each side, and whether it `failed`.
let turns = JSON.parse(sessionStorage.getItem(KEPT)) ?? [];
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

function save() {
  try {
    sessionStorage.setItem(KEPT, JSON.stringify(turns));
  } catch {
    sessionStorage.removeItem(KEPT); // It is over the browser's quota, and an older copy would mislead.
  }
}

function following(change) {
  const page = document.documentElement;
  const atEnd = page.scrollHeight - page.scrollTop - innerHeight < NEAR_END;
  change();
  if (atEnd && form.checkVisibility()) scrollTo(0, page.scrollHeight);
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

// Adds a reply to its row, and gives the call that shows what has come since.
function drawReply(row, reply, side) {
  const thought = foldedThought("");
  const answer = element("p", { className: "text" });
  const note = element("p", { className: "hint", role: "status" });
  const heading = reply.steering ? [element("h2", {}, `${["First", "Second"][side]}: ${describe(reply.steering)}`)] : [];
  row.append(element("div", { className: "reply" }, ...heading, thought, answer, note));
  return (isWriting = false) => {
    thought.hidden = !reply.reasoning;
    // Appended, so that a reader's selection stays.
    for (const [part, text] of [[thought.lastChild, reply.reasoning], [answer, reply.content]]) {
      if (text.length > part.textContent.length) part.append(text.slice(part.textContent.length));
    }
    const said = reply.note ?? (isWriting ? "Writing…" : "Stopped");
    if (note.textContent !== said) note.textContent = said;
    if (!isWriting && !reply.content && (!reply.finish || reply.finish === "length")) markCut(thought);
  };
}

function drawTurn({ asked, replies }) {
  const row = element("div", { className: "columns" });
  const card = element("div", { className: "card turn" }, element("p", { className: "text said" }, asked), row);
  byId("turns").append(card);
  return { card, redraws: replies.map((reply, side) => drawReply(row, reply, side)) };
}

const leftOut = () => hint("This turn is left out of the conversation.");

// A turn that was not compared gives both sides its one reply. One that failed joins neither.
function history(earlier, side) {
  return earlier.filter((turn) => !turn.failed).flatMap(({ asked, replies }) => [
    { role: "user", content: asked },
    { role: "assistant", content: (replies[side] ?? replies[0]).content },
  ]);
}

async function converse(messages, reply, redraw, signal) {
  const body = {
    model: byId("model").value,
    messages,
    steering: reply.steering,
    temperature: numberIn(settings.temperature),
    max_tokens: numberIn(settings.max_tokens),
    stream: true,
    stream_options: { include_usage: true },
  };
  try {
    redraw(true);
    for await (const { choices, usage } of events("v1/chat/completions", { body, signal })) {
      reply.content += choices[0]?.delta?.content ?? "";
      reply.reasoning += choices[0]?.delta?.reasoning ?? "";
      reply.finish = choices[0]?.finish_reason ?? reply.finish;
      if (usage) reply.note = tally(reply.steering, usage, reply.finish);
      following(() => redraw(true));
    }
  } catch (error) {
    if (signal.aborted) return;
    reply.note = asSentence({ message: error.message });
    throw error;
  } finally {
    redraw();
  }
}

async function send() {
  const steeringOf = (input) => ({ direction: settings.direction.value, strength: numberIn(input) });
  const steerings = settings.compare.checked ? [settings.first, settings.second].map(steeringOf) : [undefined];
  const turn = { asked: box.value, replies: steerings.map((steering) => ({ steering, content: "", reasoning: "" })) };
  const [earlier, { card, redraws }] = [turns, drawTurn(turn)];
  const { signal } = (inFlight = new AbortController());
  turns = [...earlier, turn];
  box.value = "";
  keep(box);
  stop.disabled = false;
  const asked = { role: "user", content: turn.asked };
  const replies = turn.replies.map((reply, side) => converse([...history(earlier, side), asked], reply, redraws[side], signal));
  scrollTo(0, document.documentElement.scrollHeight);
  const failed = (await Promise.allSettled(replies)).find((result) => result.status === "rejected");
  if (document.activeElement === stop) box.focus();
  stop.disabled = true;
  turn.failed = Boolean(failed);
  save();
  if (!failed) return;
  following(() => card.append(leftOut()));
  box.value ||= turn.asked;
  keep(box);
  throw failed.reason;
}

for (const turn of turns) {
  const { card, redraws } = drawTurn(turn);
  for (const redraw of redraws) redraw();
  if (turn.failed) card.append(leftOut());
}
noModel.hidden = true;
byId("chat-view").prepend(noModel);
keepAcrossReloads(form);
keepAcrossReloads(byId("chat-settings"));
onSubmit(form, send, byId("chat-settings"));
// A reload ends a reply that is being written, which is not its failure.
addEventListener("beforeunload", () => [inFlight?.abort(), save()]);
settings.compare.addEventListener("change", followCompare);
stop.addEventListener("click", () => inFlight?.abort());
clear.addEventListener("click", () => {
  inFlight?.abort();
  turns = [];
  save();
  byId("turns").replaceChildren();
});
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
followCompare();
