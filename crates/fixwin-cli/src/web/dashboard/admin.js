// Calls to the admin routes. The token lives only as long as the tab.

const TOKEN = "fixwin-admin-token";

export class Unauthorized extends Error {}

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

/**
 * GETs `path`, or POSTs `body` to it.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(path, body) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: token ? { authorization: `Bearer ${token}` } : {},
  });
  const answer = await response.json();
  if (response.status === 401) throw new Unauthorized(token ? "That is not the admin token." : "");
  if (!response.ok) throw new Error(answer.message);
  return answer;
}
