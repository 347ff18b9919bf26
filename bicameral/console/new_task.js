// A new task: from a file of labelled rows, or from the labels' names and any unlabelled texts.

import { call, taskPath } from "./api.js";
import { byId } from "./dom.js";
import { filePicker } from "./file_picker.js";
import { fieldError, keep, keepAcrossReloads, onSubmit } from "./forms.js";

const UNFINISHED = "bicameral-unfinished-task";
const form = byId("new-task");
const { start, options, name, question, kind, features } = form.elements;
const fromNames = () => start.value === "names";
keepAcrossReloads(form);
const picker = filePicker(form, {
  task: () => ({ kind: kind.value }),
  isLabelled: () => !fromNames(),
  onFile: (file) => (name.value ||= file.name.split(".")[0].replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "")),
});

export function offerModel(hasModel) {
  features.querySelector("[value=model]").disabled = !hasModel;
}

function followChoices() {
  options.parentElement.hidden = byId("names-hint").hidden = !fromNames();
  kind.closest(".row").hidden = fromNames();
  picker.update();
}

function settings() {
  if (!fromNames()) return { question: question.value, kind: kind.value };
  const lines = options.value.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => line.split(/: (.*)/, 2).map((part) => part.trim()));
  if (pairs.length < 2) throw fieldError("options", "give at least two");
  const descriptions = Object.fromEntries(pairs.filter(([, about]) => about));
  return { question: question.value, options: pairs.map(([label]) => label), descriptions };
}

onSubmit(form, async () => {
  const [task, body, isFromNames] = [name.value.trim(), settings(), fromNames()];
  const upload = isFromNames && picker.isEmpty() ? null : await picker.checked();
  if (!/^[\p{L}\p{N}][\p{L}\p{N}_.-]*$/u.test(task)) {
    throw fieldError("name", "use letters, digits, dots, dashes and underscores, with no spaces");
  }
  const known = (await call(taskPath())).tasks.find((one) => one.name === task);
  // A try that lost the network could not clear up after itself.
  const isOurs = known && sessionStorage.getItem(UNFINISHED) === task && known.versions.length <= 1 && !known.test_rows && !known.logged;
  if (known && !isOurs) throw fieldError("name", "a task has this name already. Open it to add rows, or choose another");
  if (known) await call(taskPath(task), { method: "DELETE" });
  sessionStorage.setItem(UNFINISHED, task);
  await call(taskPath(task), { method: "PUT", body });
  try {
    await upload?.(taskPath(task, isFromNames ? "texts" : "rows"));
    await call(taskPath(task, "versions"), { body: { features: isFromNames ? "encoder" : features.value, promote: true } });
  } catch (error) {
    // It holds nothing but this file, and its name is wanted for the next try.
    await call(taskPath(task), { method: "DELETE" }).then(() => sessionStorage.removeItem(UNFINISHED), () => {});
    throw error;
  }
  sessionStorage.removeItem(UNFINISHED);
  picker.clear();
  for (const field of [name, question, options]) keep(Object.assign(field, { value: "" }));
  location.hash = `#tasks/${encodeURIComponent(task)}`;
});
// Once it has been opened, it may hold more than that file.
addEventListener("hashchange", () => location.hash.includes("/") && sessionStorage.removeItem(UNFINISHED));
for (const select of [start, kind]) select.addEventListener("change", followChoices);
followChoices();
