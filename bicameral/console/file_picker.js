// A file of labelled rows, with the columns to use. The server reads it, as it does for a command.

import { call } from "./api.js";
import { byId, element, fillSelect, scrollingTable } from "./dom.js";
import { clearErrors, fieldError, showError } from "./forms.js";

// The settings that stay hidden until an error names them.
const OFFERED = { rows_key: "the key of the rows", sheet: "the sheet", encoding: "the encoding" };

export function filePicker(form, onFile = () => {}) {
  const place = form.querySelector(".file-picker");
  place.append(byId("file-picker").content.cloneNode(true));
  const { body: input, header, encoding, skip_bad_rows: skip, truncate_state: cut, label_column: label } = form.elements;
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
    const boxes = columns.map((value) => {
      const box = element("input", { type: "checkbox", value, checked: value === text });
      return element("label", { className: "inline" }, box, value);
    });
    found.querySelector("fieldset .row").replaceChildren(...boxes);
    fillSelect(label, columns);
    label.value = guess ?? "";
    found.hidden = false;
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

  return {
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
      if (!label.value) throw fieldError("label_column", "choose the column that has the labels");
      if (texts.includes(label.value)) throw fieldError("label_column", "cannot be a text column too");
      const columns = texts.map((name) => ["state_column", name]);
      if (cut.value) columns.push(["truncate_state", cut.value]);
      if (skip.checked) columns.push(["skip_bad_rows", true]);
      return (path, more = []) => post(path, [...more, ...columns, ["label_column", label.value]]).catch(offerRemedies);
    },
  };
}
