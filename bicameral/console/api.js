// Calls the server that served this page.

const KEY = "bicameral-key";

// A header with any other character makes every later call throw.
export const isKey = (key) => /^[ -~]+$/.test(key ?? "");

export const rememberKey = (key) => sessionStorage.setItem(KEY, key);

// `body` is JSON text, a form, or an object to send as JSON.
export async function send(path, { body, signal, method = body ? "POST" : "GET" } = {}) {
  const key = sessionStorage.getItem(KEY);
  const headers = body instanceof FormData ? {} : { "content-type": "application/json" };
  if (isKey(key)) headers.authorization = `Bearer ${key}`;
  if (body?.constructor === Object) body = JSON.stringify(body);
  const reply = await fetch(path, { method, headers, body, signal }).catch(() => {
    throw new Error(signal?.reason?.name === "TimeoutError" ? "the server does not answer" : "the server cannot be reached");
  });
  if (reply.ok) return reply;
  if (reply.status === 401 || reply.status === 403) dispatchEvent(new Event("unauthorized"));
  const { message, param } = (await reply.json().catch(() => null))?.error ?? {};
  const failure = new Error(message ?? `the server answered ${reply.status}`);
  throw Object.assign(failure, { status: reply.status, param });
}

export const call = async (path, options) => (await send(path, options)).json();

// Whether trying again later may help.
export const isPassing = ({ status }) => !status || status === 429 || status > 500;

export const taskPath = (...parts) => ["v1/tasks", ...parts.map(encodeURIComponent)].join("/");

// Null for a model that has no such thing, as an embedder has no decisions.
export function aboutModel(path, model, query = {}, signal = undefined) {
  return call(`${path}?${new URLSearchParams({ model, ...query })}`, { signal }).catch((error) => {
    if (error.status === 400) return null;
    throw error;
  });
}

export async function* events(path, options) {
  const reader = (await send(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (pending + part.value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((one) => one.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("the reply broke off");
}

// The body comes from stdin, because one with an image is too long for an argument.
export function asCurl(path, body) {
  const key = sessionStorage.getItem(KEY) ? ' -H "Authorization: Bearer $API_KEY"' : "";
  return `curl -s '${new URL(path, document.baseURI)}'${key} --json @- <<'END'\n${body}\nEND`;
}
