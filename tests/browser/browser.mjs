// Starts a real browser for the tests of the page. It fails a test in which the page logs an error, or asks for
// anything outside itself.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 120_000);

/**
 * @param {string} link
 * @param {(page: Page) => Promise<void>} test
 */
export async function withPage(link, test) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
  try {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
    context.setDefaultTimeout(PATIENCE_MS);
    /** @type {string[]} */
    const faults = [];
    context.on("weberror", (fault) => faults.push(String(fault.error().stack)));
    context.on(
      "console",
      (message) => message.type() === "error" && !message.text().includes("409") && faults.push(message.text()),
    );
    context.on("request", (request) => !request.url().startsWith(link) && faults.push(`it asked for ${request.url()}`));
    context.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : faults.push(dialog.message())));
    const page = await context.newPage();
    await page.goto(link);
    await test(page).finally(() => assert.deepEqual(faults, []));
  } finally {
    await browser.close();
  }
}

/**
 * Waits until the elements in sight that match have these texts. A pattern has to match, and a string has to be equal.
 * @param {Page} page
 * @param {string} selector
 * @param {(string | RegExp)[]} expected
 */
export async function sees(page, selector, ...expected) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const texts = await page.locator(selector).filter({ visible: true }).allTextContents();
    /** @param {string | RegExp} it @param {number} at */
    const fits = (it, at) => (typeof it === "string" ? texts[at] === it : it.test(texts[at]));
    if (texts.length === expected.length && expected.every(fits)) return;
    if (Date.now() > deadline) assert.deepEqual(texts.slice(0, 30), expected, `${selector} at ${page.url()}`);
    await page.evaluate(() => new Promise(requestAnimationFrame));
  }
}

/**
 * Runs a shell command in the test's repository, and returns what it prints. `supervisor` stands for the binary.
 * @param {string} script
 */
export function sh(script) {
  const preamble = 'supervisor() { "$SUPERVISOR" "$@"; }; ';
  return execFileSync("sh", ["-ec", preamble + script], { encoding: "utf8" }).trim();
}
