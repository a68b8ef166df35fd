// Numbers, times and agents' text as the page shows them.

const NUMBER_FORMAT = new Intl.NumberFormat("en");
// A browser hides control characters, and obeys those that reorder a line.
const HIDDEN_CHARACTERS = /[^\P{Cc}\n\t]|[\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(HIDDEN_CHARACTERS, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);
}

/** @param {number} number */
export function withCommas(number) {
  return NUMBER_FORMAT.format(number);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${withCommas(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Such as "850ms", "12s" or "1h 5m".
 * @param {number} ms
 */
export function durationInWords(ms) {
  const seconds = Math.floor(ms / 1000);
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 10_000) return `${Math.floor(ms / 100) / 10}s`;
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`.replace(" 0s", "");
  return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
}

/** @param {number} ms */
export function timeInWords(ms) {
  return new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}
