// Calls the server that served this page.

const KEY = "bicameral-key";

export const rememberKey = (key) => sessionStorage.setItem(KEY, key);

async function send(path, { body, signal } = {}) {
  const key = sessionStorage.getItem(KEY);
  const headers = { "content-type": "application/json" };
  if (key) headers.authorization = `Bearer ${key}`;
  const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
  if (reply.ok) return reply;
  if (reply.status === 401) dispatchEvent(new Event("unauthorized"));
  const failure = await reply.json().catch(() => null);
  const message = failure?.error?.message ?? `the server answered ${reply.status}`;
  throw Object.assign(new Error(message), { status: reply.status });
}

export const call = async (path, options) => (await send(path, options)).json();

// Null for a model that has no such thing, as an embedder has no decisions.
export function aboutModel(path, model) {
  return call(`${path}?${new URLSearchParams({ model })}`).catch((error) => {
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
