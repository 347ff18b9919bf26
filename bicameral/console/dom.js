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

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
