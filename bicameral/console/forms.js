// What all forms share: errors beside their fields, and values that outlast a reload.

import { element } from "./dom.js";

let errorCount = 0;

export const fieldError = (param, message) => Object.assign(new Error(message), { param });

const PAGE_WORDS = [
  [/\bnone_label\b/g, "label for “none of these”"],
  [/\b(max_tokens|max_completion_tokens)\b/g, "“Most tokens”"],
  [/\bthink_budget\b/g, "“Most thinking tokens”"],
  [/\b(max_error|(error )?budget)\b/g, "error limit"],
  [/\bmin_recall\b/g, "share to catch"],
  [/\bmax_wait_s\b/g, "the longest wait"],
  [/\bmin_model_confidence\b/g, "the confidence that is asked of it"],
  [/\bone of BICAMERAL_ADMIN_KEYS\b/g, "an admin key"],
  [/\bthis route\b/g, "this"],
  [/, as Authorization: Bearer KEY/g, ""],
  [/[,;] (or )?send force: true(, and fit again)?/g, ""],
  [/\bthe request body\b/g, "what was sent"],
  [/\b(\d+) bytes\b/g, (_, bytes) => (bytes < 2 ** 20 ? `${Math.ceil(bytes / 2 ** 10)} KB` : `${Number((bytes / 2 ** 20).toFixed(1))} MB`)],
];

// Quoted text is the user's own, and stays as it is.
function inPageWords(message) {
  const translated = (part) => PAGE_WORDS.reduce((text, [pattern, words]) => text.replace(pattern, words), part);
  const isOurs = (part) => /^['"`](max_\w*tokens|think_budget)['"`]$/.test(part);
  const parts = message.split(/((?<!\w)['"`“][^'"`”]*['"`”](?!\w))/);
  return parts.map((part, i) => (i % 2 === 0 ? translated(part) : isOurs(part) ? translated(part.slice(1, -1)) : part)).join("");
}

// The server writes "field: is empty", for programs.
export function asSentence({ message, param }) {
  const cause = inPageWords(message.startsWith(`${param}: `) ? message.slice(param.length + 2) : message);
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
  const field = forms.map((form) => fieldFor(form, error)).find((one) => one?.checkVisibility?.());
  const properties = { className: "error form-error", role: "alert", id: `error-${++errorCount}` };
  const shown = element("span", properties, asSentence(error));
  if (error.status === 401 || error.status === 403) shown.classList.add("key-error");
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
    if (!field.willValidate || field.closest("[hidden]")) continue;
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

// A small button whose work counts as the form's.
export function actionButton(form, text, work, properties = {}) {
  const onclick = () => attempt(form, work);
  return element("button", { type: "button", className: "quiet small", onclick, ...properties }, text);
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
