// Two completed tasks, of which `a` has a pull request.

import assert from "node:assert/strict";
import { sees, withPage } from "./browser.mjs";

await withPage(process.argv[2], async (page) => {
  await sees(page, "#views [aria-current] small", "2 left");
  await page.keyboard.press("n");
  await sees(page, "#task-name", "a");
  await sees(page, "#task-tags .tag", "completed", "PR open");
  assert.equal(await page.locator(".pull-request a").getAttribute("href"), "https://github.invalid/o/r/pull/1");
});
