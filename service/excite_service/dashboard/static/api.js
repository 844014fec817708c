// Calls to the server, with this tab's token.

const TOKEN_KEY = "excite-token";

export class ApiError extends Error {
  /** `status` is 0 when the server could not be reached. */
  constructor(status, code, detail) {
    super(detail);
    Object.assign(this, { status, code });
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export const resource = (kind, id) => `${kind}/${encodeURIComponent(id)}`;

async function send(method, path, { query = {}, json, body, signal } = {}) {
  const url = new URL(`v1/${path}`, document.baseURI);
  for (const [key, value] of Object.entries(query)) {
    for (const each of [value ?? []].flat()) url.searchParams.append(key, each);
  }
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  if (json) headers["Content-Type"] = "application/json";
  const response = await fetch(url, {
    method,
    headers,
    signal,
    body: json ? JSON.stringify(json) : body,
  }).catch((error) => {
    throw signal?.aborted ? error : new ApiError(0, "unavailable", "The server does not answer.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(
    response.status,
    problem.code,
    problem.detail ?? `The server answered ${response.status}.`,
  );
}

export const get = async (path, options) => (await send("GET", path, options)).json();
export const post = async (path, options) => (await send("POST", path, options)).json();
export const remove = (path) => send("DELETE", path);

/** A link cannot carry the token, so the file is fetched first. */
export const download = async (path, filename, query) =>
  save(await (await send("GET", path, { query })).blob(), filename);

export function save(blob, filename) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
