// The first line of a task's page: whether answers are being accepted now, and if not, what to do.

import { percent } from "../dom.js";
import { asSentence } from "../forms.js";

export const hasPromise = (task) => Boolean(task.max_error || task.min_recall);

export function promiseOf({ max_error: errors, min_recall: recalls }) {
  const limits = typeof errors === "number" ? { "*": errors } : (errors ?? {});
  const others = Object.keys(limits).length > 1 ? "the others" : "them";
  const subject = (label) => (label === "*" ? others : `those that say “${label}”`);
  return [
    ...Object.entries(limits).map(([label, limit]) => `at most ${percent(limit)} of ${subject(label)} are wrong`),
    ...Object.entries(recalls ?? {}).map(([label, least]) => `at most ${percent(1 - least)} of the true “${label}” are missed`),
  ].join("; ");
}

function withoutLive({ versions, error }) {
  const newest = versions.at(-1);
  if (error) return asSentence({ message: error });
  if (versions.some((one) => one.status === "ready")) return "Make a version live, under Overview.";
  if (newest?.status === "fitting") return `Version ${newest.version} is being fitted.`;
  return newest ? asSentence({ message: `the last fit failed: ${newest.error}` }) : "Add rows, and then fit a version.";
}

function whyNone(task, { warning, certificate }) {
  if (warning) return `${asSentence({ message: warning })} Fit a new version, and make it live.`;
  if (task.source === "folder") return "A task in a folder makes no promise.";
  if (!hasPromise(task)) return "To learn which are safe to act on, set an error limit under Promise.";
  if (task.accepts) return null;
  const causes = {
    withdrawn: `Its certificate was withdrawn, because ${certificate?.withdrawn_because}. Certify it again`,
    failed: "It did not meet the error limit. Add rows and fit again, or raise the limit",
    passed: "It was certified for another limit. Certify it for this one",
  };
  return `${causes[certificate?.status] ?? "It has no certificate. Certify it"}, under Promise.`;
}

export function standingOf(task, live, deployments) {
  if (!live) return { text: `This task gives no answers yet. ${withoutLive(task)}` };
  const isNeeded = ({ name, model }) => (live.features === "encoder" ? name === "Encoder" : model && model === (task.model ?? live.model));
  const down = deployments.find((one) => one.down && isNeeded(one));
  if (down) return { text: `Answers may fail, because ${down.model ?? "the encoder"} is down. See Status.` };
  const cause = whyNone(task, live);
  if (cause) return { text: `No answers are being accepted. ${cause}` };
  if (task.drift) return { text: `Answers are being accepted, but ${task.drift_reason}. Label the audits under Review, and certify again.` };
  const share = Math.max(1, Math.round(100 * live.certificate.coverage));
  return { accepts: true, text: `About ${share}% of answers are being accepted: ${promiseOf(task)}.` };
}
