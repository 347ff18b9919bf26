// What all forms share: errors beside their fields, and values that outlast a reload.

import { element } from "./dom.js";

let errorCount = 0;

export const fieldError = (param, message) => Object.assign(new Error(message), { param });

// The server writes "field: is empty", for programs.
export function asSentence({ message, param }) {
  const cause = message.startsWith(`${param}: `) ? message.slice(param.length + 2) : message;
  const whole = /^(is|has|must|needs|cannot|takes) /.test(cause) ? `this ${cause}` : cause;
  const capital = whole.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));
  return /[.?]$/.test(capital) ? capital : `${capital}.`;
}

export function clearErrors(form) {
  for (const shown of form.querySelectorAll(".form-error")) shown.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) {
    field.ariaInvalid = null;
    field.removeAttribute("aria-errormessage");
  }
}

const fieldFor = (form, error) => form.elements.namedItem(error.param?.match(/^\w+/)?.[0]);

// Beside the field that it names, in any of these forms, or else at the end of the first.
export function showError(error, ...forms) {
  const field = forms.map((form) => fieldFor(form, error)).find((one) => one?.checkVisibility());
  const properties = { className: "error form-error", role: "alert", id: `error-${++errorCount}` };
  const shown = element("span", properties, asSentence(field ? error : { message: error.message }));
  if (!field) {
    forms[0].append(shown);
    return shown.scrollIntoView({ block: "nearest" });
  }
  field.parentElement.append(shown);
  field.ariaInvalid = "true";
  field.setAttribute("aria-errormessage", shown.id);
  field.focus();
}

export function checkFields(form) {
  for (const field of form.elements) {
    if (!field.willValidate) continue;
    if (field.required && !field.value.trim()) throw fieldError(field.name, "is needed");
    if (!field.validity.valid) throw fieldError(field.name, field.validationMessage);
  }
}

// One at a time for each form, so that a second click repeats nothing.
export async function attempt(form, work, ...others) {
  if (form.ariaBusy) return;
  [form, ...others].forEach(clearErrors);
  form.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    showError(error, form, ...others);
  } finally {
    form.ariaBusy = null;
  }
}

export function onSubmit(form, work, ...others) {
  const checked = () => {
    [form, ...others].forEach(checkFields);
    return work();
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, checked, ...others);
  });
}

const valueKey = (field) => (field.type === "checkbox" ? "checked" : "value");
const storageKey = (field) => `bicameral-${field.form.id}-${field.name}`;

// What the user last put in the field. Call it again once a select has its options.
export function restore(field) {
  const kept = JSON.parse(sessionStorage.getItem(storageKey(field)));
  const offered = !field.options || [...field.options].some((one) => one.value === kept);
  if (kept !== null && offered) field[valueKey(field)] = kept;
}

export function keep(field) {
  sessionStorage.setItem(storageKey(field), JSON.stringify(field[valueKey(field)]));
}

export function keepAcrossReloads(form) {
  for (const field of form.querySelectorAll("input:not([type=file]), select, textarea")) {
    restore(field);
    field.addEventListener("input", () => keep(field));
  }
}
