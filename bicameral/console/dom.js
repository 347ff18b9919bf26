// Builds elements. A string always becomes a text node, so nothing is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const head = element("thead", {}, row("th", headings));
  return element("table", {}, head, element("tbody", {}, ...rows.map((cells) => row("td", cells))));
}

// One that is too wide or too long scrolls by itself, and so must be reachable by keyboard.
export function scrollingTable(headings, rows) {
  return element("div", { className: "scrolls", tabIndex: 0 }, table(headings, rows));
}

export function card(title, ...content) {
  return element("div", { className: "card" }, element("h2", {}, title), ...content);
}

export const hint = (text) => element("p", { className: "hint" }, text);

// Lets a label such as card_not_working wrap between its words.
export function wrapping(label, properties = {}) {
  const pieces = label.split(/(?<=[_/])/).flatMap((piece) => [piece, element("wbr")]);
  return element("span", properties, ...pieces);
}

export function markCut(thought) {
  thought.firstChild.textContent = "Thought, cut off before its end";
}

export function foldedThought(text) {
  const body = element("p", { className: "text" }, text);
  return element("details", { className: "thought" }, element("summary", {}, "Thought"), body);
}

export function fillSelect(select, values, labelOf = (value) => value) {
  const before = select.value;
  select.replaceChildren(...values.map((value) => new Option(labelOf(value), value)));
  if (values.includes(before)) select.value = before;
}

export const numberIn = (input) => (input.value === "" ? undefined : input.valueAsNumber);

export const percent = (share) => (share === null ? "–" : `${Number((100 * share).toFixed(1))}%`);

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const labelText = (label) => (Array.isArray(label) ? label.join(", ") || "no label" : label);
