// A file of rows, with the columns to use. The server reads it, as it does for a command.

import { call } from "./api.js";
import { byId, element, fillSelect, scrollingTable } from "./dom.js";
import { clearErrors, fieldError, showError } from "./forms.js";

// The settings that stay hidden until an error names them.
const OFFERED = { rows_key: "the key of the rows", sheet: "the sheet", encoding: "the encoding" };

const folded = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ").trim();

// The file's columns that have all of these names, or else null.
function named(columns, names) {
  const found = names?.map((name) => columns.find((column) => folded(column) === folded(name)));
  return found?.every(Boolean) ? found : null;
}

// `task` gives the task that the file is for, as far as that is known.
export function filePicker(form, { task, isLabelled = () => true, hasSubject = true, onFile = () => {} }) {
  const place = form.querySelector(".file-picker");
  place.append(byId("file-picker").content.cloneNode(true));
  const { body: input, header, encoding, skip_bad_rows: skip, truncate_state: cut, label_column: label } = form.elements;
  const { label_separator: separator, subject_column: subject } = form.elements;
  const offered = Object.keys(OFFERED).map((name) => form.elements[name]);
  const found = place.querySelector(".found");
  let previewed = Promise.resolve();
  let turn = 0;

  function post(path, columns = []) {
    const query = new URLSearchParams([["header", header.checked], ...columns]);
    for (const { name, value } of offered) if (value) query.set(name, value);
    const body = new FormData();
    body.append("file", input.files[0]);
    return call(`${path}?${query}`, { body });
  }

  function showColumns({ columns, rows, state_column: text, label_column: guess, encoding: read }) {
    // A detected encoding is a guess, which the sample lets the user check.
    encoding.placeholder = read ?? "";
    if (read && !/^(ascii|utf)/.test(read)) encoding.parentElement.hidden = false;
    place.querySelector(".sample").replaceChildren(scrollingTable(columns, rows));
    const own = task().columns ?? {};
    const texts = named(columns, own.state_column) ?? [text];
    const boxes = columns.map((value) => {
      const box = element("input", { type: "checkbox", value, checked: texts.includes(value) });
      return element("label", { className: "inline" }, box, value);
    });
    found.querySelector("fieldset .row").replaceChildren(...boxes);
    update();
    fillSelect(label, columns);
    const labels = named(columns, own.label_column) ?? (texts.includes(guess) ? [] : [guess]);
    label.selectedIndex = -1;
    for (const option of label.options) if (labels.includes(option.value)) option.selected = true;
    separator.value = own.label_separator ?? "";
    fillSelect(subject, ["", ...columns], (name) => name || "None");
    subject.value = named(columns, own.subject_column ? [own.subject_column] : null)?.[0] ?? "";
    found.hidden = false;
  }

  function update() {
    label.multiple = task().kind === "multilabel";
    label.parentElement.firstChild.data = label.multiple ? "Label column, or a column of 0 and 1 for each label " : "Label column ";
    label.parentElement.hidden = !isLabelled();
    separator.parentElement.hidden = !isLabelled() || !label.multiple;
    subject.parentElement.hidden = !hasSubject;
  }

  function labelColumns(texts) {
    const labels = [...label.selectedOptions].map((option) => option.value);
    if (!labels.length) throw fieldError("label_column", "choose the column that has the labels");
    if (labels.some((name) => texts.includes(name))) throw fieldError("label_column", "cannot be a text column too");
    const columns = labels.map((name) => ["label_column", name]);
    return label.multiple && separator.value ? [...columns, ["label_separator", separator.value]] : columns;
  }

  async function preview() {
    const own = ++turn;
    clearErrors(form);
    found.hidden = true;
    header.parentElement.hidden = !input.files.length;
    if (!input.files.length) return;
    try {
      const reply = await post("v1/tasks/preview");
      if (own === turn) showColumns(reply);
    } catch (error) {
      if (own !== turn) return;
      showError(withOffers(error), form);
    }
  }

  function withOffers(error) {
    for (const { name, parentElement } of offered) {
      parentElement.hidden &&= !error.message.includes(`?${name}`);
      error.message = error.message.replace(`?${name}`, `${OFFERED[name]}, below`);
    }
    skip.parentElement.hidden &&= !error.message.includes("?skip_bad_rows");
    error.message = error.message.replace("add ?skip_bad_rows=true", "tick the box below");
    error.message = error.message.replace("use the kind multilabel", "make a task whose labels are lists of categories");
    return error;
  }

  function offerRemedies(error) {
    const [cause, remedy] = withOffers(error).message.split(/[.;] [^.;]*truncate_state/);
    if (remedy === undefined) throw error;
    cut.parentElement.hidden = false;
    throw fieldError("truncate_state", `${cause}. Say here how much to keep`);
  }

  function forgetSettings() {
    header.checked = true;
    skip.checked = false;
    for (const field of [...offered, cut]) field.value = "";
    for (const field of [...offered, cut, skip]) field.parentElement.hidden = true;
  }

  input.addEventListener("change", () => {
    forgetSettings();
    if (input.files.length) onFile(input.files[0]);
  });
  for (const field of [input, header, ...offered]) {
    field.addEventListener("change", () => (previewed = preview()));
  }

  form.addEventListener("newkey", () => found.hidden && (previewed = preview()));

  return {
    update,
    isEmpty: () => !input.files.length,
    clear() {
      input.value = "";
      forgetSettings();
      previewed = preview();
    },
    // Refuses an unfinished choice, or else gives the function that sends the file to a route.
    async checked() {
      await previewed;
      if (!input.files.length) throw fieldError("body", "choose a file");
      if (found.hidden) showColumns(await post("v1/tasks/preview"));
      const texts = [...found.querySelectorAll("input:checked")].map((box) => box.value);
      if (!texts.length) throw fieldError("body", "tick at least one text column, below");
      const columns = [...texts.map((name) => ["state_column", name]), ...(isLabelled() ? labelColumns(texts) : [])];
      if (hasSubject && subject.value) columns.push(["subject_column", subject.value]);
      if (cut.value) columns.push(["truncate_state", cut.value]);
      if (skip.checked) columns.push(["skip_bad_rows", true]);
      return (path, more = []) => post(path, [...more, ...columns]).catch(offerRemedies);
    },
  };
}
