// Twelve like edits, an odd one, one to CI, and a large one with a long answer. All but two are to land.

import assert from "node:assert/strict";
import { sees, sh, withPage } from "./browser.mjs";

await withPage(process.argv[2], async (page) => {
  const left = "#views [aria-current] small";
  /** @param {string} key @param {string} next */
  const press = async (key, next) => {
    await page.keyboard.press(key);
    await sees(page, "#task-name", next);
  };
  await sees(page, ".heading h2", "Read closely: 1 change, 1 left", "One of a kind: 2 changes, 2 left", "12 alike, 12 left");
  await sees(page, ".heading .outcome", /./, /./, "log → logger");
  await sees(page, "#lines .name", "ci", "odd", "large", "p1");
  await sees(page, left, "15 left");

  await press("n", "ci");
  await sees(page, ".added code", "on: push");
  await sees(page, ".round pre", "$ ls a.txt", "a.txt\n");
  await press("r", "odd");

  // A comment needs no mouse. The diff has 13 removed lines and then 14 added ones.
  await page.keyboard.press("c");
  for (let line = 0; line < 26; line += 1) await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await page.keyboard.type("Drop this.");
  await page.keyboard.press("Control+Enter");
  await sees(page, "#notice", /^Sent to the agent of odd\. It waits for the next run/);
  await sees(page, left, "13 left");

  await press("n", "large");
  assert.ok(((await page.locator(".answer").textContent()) ?? "").length > 290_000);
  await page.getByRole("button", { name: "Show more: 101 files not shown" }).click();
  await page.getByRole("button", { name: "Show more: 29,001 lines not shown" }).click();
  assert.ok((await page.locator(".code-line").count()) < 3000);
  await page.locator("#reading").evaluate((it) => it.scrollTo(0, 1500));
  await page.waitForURL(/read=1500/);
  const pasted = await page.context().newPage();
  await pasted.goto(page.url());
  await sees(pasted, "#task-name", "large");
  assert.equal(await pasted.locator("#reading").evaluate((it) => it.scrollTop), 1500);
  await pasted.close();
  await press("a", "p1");

  // One of the group is rejected by itself, and stays so when the rest are accepted.
  await page.keyboard.press("o");
  await press("j", "p2");
  await press("j", "p3");
  await sees(page, ".added mark", "logger", "logger", "logger");
  await press("r", "p4");
  await page.getByRole("button", { name: "Accept 11 alike" }).click();
  await sees(page, left, "0 left");
  await press("u", "p1");
  await sees(page, left, "11 left");
  await page.keyboard.press("A");
  await sees(page, left, "0 left");

  // A commit that comes while its task is open is not accepted by the next key.
  await page.goto(`${process.argv[2]}#task=odd`);
  await sees(page, "#task-tags .tag", "pending");
  sh("supervisor resume");
  await sees(page, "#task-tags .tag", "completed");
  await page.keyboard.press("a");
  await sees(page, "#notice", /^odd has a new commit\. Read it/);
  await page.getByRole("link", { name: "review 1 left" }).click();
  await sees(page, ".entry.prompt .quiet", "Prompt", "Sent prompt");
  await page.keyboard.press("a");
  await sees(page, left, "0 left");
  sh("supervisor resume --land all || [ $? = 1 ]");
  await sees(page, "#totals a", "15 completed", "13 accepted", "2 rejected", "13 landed", "2 not landed");
});
