// A report of six tasks, of which one has markup in its name, prompt, answer, file, diff and check.

import assert from "node:assert/strict";
import { sees, withPage } from "./browser.mjs";

await withPage(process.argv[2], async (page) => {
  const names = "#lines .name";
  await sees(page, "h1", "tasks.jsonl in repository");
  await page.getByRole("link", { name: "failures" }).click();
  await sees(page, ".heading h2", "2 tasks: check failed", "1 task: the CLI exited", "1 task: check failed");
  await sees(page, ".heading .outcome", /no module named yaml/, /./, "FAILED test_login");
  await page.getByRole("link", { name: "timeline" }).click();
  await sees(page, "#lines .name.failed", /^✕ /, /^✕ /, /^✕ /, /^✕ /);
  assert.equal(await page.locator(".bar.check").count(), 4);
  assert.match((await page.locator("#lines .figures").first().textContent()) ?? "", /\ds|ms/);

  // The filter finds a word of a diff, of a check's command and of a row, in any letter case.
  await page.locator("#views").getByRole("link", { name: "tasks" }).click();
  await page.getByLabel("Order").selectOption("name");
  await page.getByLabel("Filter").fill("+TWO");
  await sees(page, names, "good");
  await page.getByLabel("Filter").fill("echo yaml failed");
  await sees(page, names, "auth", "pay");
  await page.getByRole("link", { name: /^pay/ }).click();
  await sees(page, ".round summary", "Round 1 failed with exit code 1");
  await page.getByLabel("Status").selectOption("completed");
  await sees(page, names);

  for (const move of [() => page.goBack(), () => page.reload()]) {
    await move();
    await sees(page, names, "auth", "pay");
    await sees(page, "#task-name", "pay");
    const values = await Promise.all(["Filter", "Status", "Order"].map((label) => page.getByLabel(label).inputValue()));
    assert.deepEqual(values, ["echo yaml failed", "", "name"]);
  }

  await page.goto(`${process.argv[2]}#filter=onerror`);
  await page.keyboard.press("j");
  await sees(page, ".added code", /^<\/script><!--.*"'&\\u\{1b\}\\u\{202e\}$/);
  await sees(page, ".file summary b", "<b>");
  assert.deepEqual(await page.evaluate(() => [document.images.length, document.scripts.length]), [0, 2]);
  await sees(page, "#buttons button, textarea");

  await page.setViewportSize({ width: 360, height: 640 });
  await sees(page, names);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  await page.getByLabel("Back to the list").click();
  await sees(page, names, /onerror/);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(await background(), "rgb(255, 255, 255)");
  await page.emulateMedia({ colorScheme: "dark" });
  assert.equal(await background(), "rgb(20, 23, 28)");
});
