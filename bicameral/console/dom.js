// Builds elements. A string always becomes a text node, so nothing is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Loads a file of our own markup. Each call of the result gives a new copy, and a look-up by id in it.
export async function template(path) {
  const reply = await fetch(new URL(path, import.meta.url));
  const { content } = element("template", { innerHTML: await reply.text() });
  return () => {
    const root = document.importNode(content.firstElementChild, true);
    return { root, find: (id) => root.querySelector(`#${id}`) };
  };
}

// What has not changed keeps its focus and its scroll position, and is not read out again.
export function sync(parent, ...children) {
  if (parent.children.length !== children.length) return parent.replaceChildren(...children);
  children.forEach((one, i) => one.isEqualNode(parent.children[i]) || parent.children[i].replaceWith(one));
}

export function setText(part, text) {
  if (part.textContent !== text) part.textContent = text;
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map((cells) => row("td", cells)));
  for (const cell of body.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
  return element("table", {}, element("thead", {}, row("th", headings)), body);
}

// One that is too wide or too long scrolls by itself, and so must be reachable by keyboard.
export function scrollingTable(headings, rows, style = "") {
  return element("div", { className: `scrolls ${style}`, tabIndex: 0 }, table(headings, rows));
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
  const had = select.length;
  sync(select, ...values.map((value) => new Option(labelOf(value), value)));
  if (values.includes(before) && select.value !== before) select.value = before;
  else if (had && !values.includes(before)) select.selectedIndex = 0;
}

export const numberIn = (input) => (input.value === "" ? undefined : input.valueAsNumber);

export const percent = (share) => (share === null ? "–" : `${Number((100 * share).toFixed(1))}%`);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function labelText(label, kind) {
  if (Array.isArray(label)) return label.join(", ") || "no label";
  return (kind === "noul" && { true: "Yes", false: "No" }[label]) || label;
}
