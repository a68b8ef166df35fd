// Where the data comes from. A report holds it all, and a served page asks for it.

const RETRY_MS = 2000;
const NO_SERVER = "The server does not answer. If it has been started again, use its new link.";

/** @returns {Source} */
export function findSource() {
  const data = document.getElementById("data")?.textContent;
  return data ? sourceInFile(JSON.parse(data)) : sourceOnServer();
}

/**
 * @param {{ writtenAtMs: number, heading: Heading, views: TaskView[] }} data
 * @returns {Source}
 */
function sourceInFile({ writtenAtMs, heading, views }) {
  const byName = new Map(views.map((view) => [view.row.name, view]));
  /** @type {string[] | undefined} */
  let texts;
  return {
    writtenAtMs,
    async *updates() {
      yield { heading, replacesAll: true, rows: views.map((view) => view.row) };
    },
    async task(name) {
      const view = byName.get(name);
      if (!view) throw new Error(`There is no task "${name}".`);
      return view;
    },
    async search(words) {
      const all = (texts ??= views.map((view) => textIn(view.detail).toLowerCase()));
      return words.map((word) => views.filter((_, at) => all[at].includes(word)).map((view) => view.row.name));
    },
  };
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function textIn(value) {
  if (typeof value === "string") return value;
  if (typeof value !== "object" || value === null) return "";
  // The kind of an entry is not shown as text.
  const shown = Object.entries(value).filter(([key]) => key !== "kind");
  return shown.map(([, member]) => textIn(member)).join("\n");
}

/** @returns {Source} */
function sourceOnServer() {
  return {
    async *updates() {
      let version = 0;
      for (;;) {
        try {
          const update = await post("update", version);
          version = update.version;
          yield update;
        } catch (error) {
          yield error;
          await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
        }
      }
    },
    task: (name) => post("task", name),
    search: (words) => post("search", words),
    act: (action) => post("action", action),
  };
}

/**
 * @param {string} call
 * @param {unknown} body
 */
async function post(call, body) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(call, request).catch(() => null);
  if (!response) throw new Error(NO_SERVER);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
