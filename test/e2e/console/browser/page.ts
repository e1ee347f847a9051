import { join } from 'node:path';
import axe from 'axe-core';
import type { Browser, Locator, Page } from 'playwright-core';
import { expect, onTestFinished } from 'vitest';
import { launchBrowser } from '../../../../tools/console/browser.js';

const DESKTOP = { width: 1280, height: 800 };
const LOOKS = [
  { name: 'dark', colorScheme: 'dark', viewport: DESKTOP },
  { name: 'phone', colorScheme: 'light', viewport: { width: 375, height: 740 } },
  { name: 'light', colorScheme: 'light', viewport: DESKTOP },
] as const;

let browser: Browser;
export const openBrowser = async () => void (browser = await launchBrowser());
export const closeBrowser = () => browser?.close();

/** Opens a page. The test fails if the page throws, breaks its content security policy, or asks another origin. */
export async function openPage(url: string, { allowedOrigin = new URL(url).origin } = {}) {
  const context = await browser.newContext({ viewport: DESKTOP, timezoneId: 'Europe/Berlin' });
  context.setDefaultTimeout(30_000);
  const page = await context.newPage();
  const problems: string[] = [];
  page.on('pageerror', (error) => problems.push(error.stack ?? error.message));
  page.on('console', (line) => /Content Security Policy/.test(line.text()) && problems.push(line.text()));
  page.on('request', (request) => {
    if (![new URL(url).origin, allowedOrigin].includes(new URL(request.url()).origin))
      problems.push(request.url());
  });
  onTestFinished(async ({ task }) => {
    if (task.result?.state === 'fail') console.log(await page.locator('body').innerText());
    await context.close();
    expect(problems).toEqual([]);
  });
  await page.goto(url);
  return page;
}

export const textOf = (locator: Locator) =>
  expect.poll(async () => (await locator.allInnerTexts()).join('\n').replace(/\s+/g, ' '));
export const shows = (page: Page, text: string) => textOf(page.locator('body')).toContain(text);
export const row = (page: Page, text: string) => page.locator('tbody tr').filter({ hasText: text });
export const press = (within: Page | Locator, name: string) =>
  within.getByRole('button', { name, exact: true }).click();
export const follow = (within: Page | Locator, name: string) =>
  within.getByRole('link', { name }).first().click();

/** Confirms the open dialog, expects its outcome, and closes it. */
export async function confirm(page: Page, button: string, outcome: string) {
  const dialog = page.getByRole('dialog');
  await press(dialog, button);
  await textOf(dialog.locator('.notice')).toContain(outcome);
  await press(dialog, 'Close');
}

/**
 * Runs axe in light, in dark and at a phone's width, where the page must not scroll sideways. With CONSOLE_SCREENSHOTS
 * set to a folder, it saves a picture of each.
 */
export async function checkLooks(page: Page, screen: string) {
  if (!(await page.evaluate('"axe" in window'))) await page.evaluate(axe.source);
  for (const { name, colorScheme, viewport } of LOOKS) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(viewport);
    const folder = process.env.CONSOLE_SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${screen}-${name}.png`), caret: 'initial' });
    const only = name === 'dark' ? { runOnly: ['color-contrast'] } : {};
    const options = JSON.stringify({ ...only, preload: false, resultTypes: ['violations'] });
    const violations = await page.evaluate(
      `axe.run(${options}).then(({ violations }) => violations.flatMap(({ id, nodes }) => nodes.map((node) => id + ' ' + node.html)))`,
    );
    expect.soft(violations, `${screen}, ${name}`).toEqual([]);
    expect
      .soft(await page.evaluate('document.documentElement.scrollWidth'), `${screen}, ${name}`)
      .toBeLessThanOrEqual(viewport.width);
  }
}
