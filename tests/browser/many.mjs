// 10,000 tasks, of which the first has failed and the others come after it.

import assert from "node:assert/strict";
import { sees, withPage } from "./browser.mjs";

await withPage(process.argv[2], async (page) => {
  await sees(page, "#shown", "10,000 of 10,000 tasks");
  assert.ok((await page.locator("#lines a").count()) < 50);

  await page.locator("#list").evaluate((it) => it.scrollTo(0, 260_000));
  await page.getByRole("link", { name: /^t5003\b/ }).click();
  await sees(page, "#task-name", "t5003");
  await page.reload();
  await sees(page, "#lines [aria-current] .name", "t5003");
  assert.equal(await page.locator("#list").evaluate((it) => it.scrollTop), 260_000);

  await page.goto(`${process.argv[2]}#task=t9999`);
  await sees(page, "#lines [aria-current] .name", "t9999");
  await page.goBack();
  await sees(page, "#lines [aria-current] .name", "t5003");

  await page.getByLabel("Filter").fill("t5678");
  await sees(page, "#lines .name", "t5678");
  await page.getByLabel("Filter").fill("$ false");
  await sees(page, "#lines .name", "t0");
  await page.getByLabel("Filter").fill("");
  await page.getByRole("link", { name: "failures" }).click();
  await sees(page, ".heading h2", "9,999 tasks: skipped");
  await page.locator("#list").evaluate((it) => it.scrollTo(0, 0));
  await sees(page, ".heading h2", "1 task: the CLI exited", "9,999 tasks: skipped");
});
