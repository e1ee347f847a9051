// `npm run screenshot`: runs `npm start`, and saves its console's overview as docs/console.png.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { runCommand } from '../command.js';
import { launchBrowser } from './browser.js';

const root = join(import.meta.dirname, '../..');

async function consoleUrlIn(output: Readable): Promise<string> {
  for await (const line of createInterface(output)) {
    const url = /The console is at (http:[^\s,]+)/.exec(line)?.[1];
    if (url) return url;
  }
  throw new Error('The sample app ended before it served the console. Run npm start to see why.');
}

async function takeScreenshot(url: string, path: string): Promise<void> {
  const browser = await launchBrowser();
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, deviceScaleFactor: 1.5 });
    await page.goto(url);
    await page.getByText('14 messages parked').waitFor({ timeout: 120_000 });
    await page.screenshot({ path });
  } finally {
    await browser.close();
  }
}

await runCommand(async (stopped) => {
  const path = join(root, 'docs/console.png');
  const sample = spawn(process.execPath, ['--import', 'tsx', 'tools/run-sample.ts', 'serve'], {
    cwd: root,
    // A broker and a database of its own, so that the picture shows only the sample's messages.
    env: { ...process.env, PORT: '0', COUPON_TTL: '15m', RABBITMQ_URL: undefined, DATABASE_URL: undefined },
    stdio: ['ignore', 'pipe', 'ignore'],
  });
  const exited = once(sample, 'exit');
  try {
    const saved = consoleUrlIn(sample.stdout).then(
      (url) => (sample.stdout.resume(), takeScreenshot(url, path)),
    );
    if (await Promise.race([saved, stopped])) return 1;
    console.log(`Saved ${path}`);
    return 0;
  } finally {
    sample.kill();
    await exited;
  }
});
