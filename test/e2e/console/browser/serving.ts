import { once } from 'node:events';
import { createServer, request, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { VersioningType } from '@nestjs/common';
import { expect, it, onTestFinished } from 'vitest';
import { WRITE_CONTENT_TYPE } from '../../../../src/console/protocol.js';
import { workspace } from '../../../support/cli-workspace.js';
import { eventually, testConfig } from '../../../support/index.js';
import { callConsole, FAILING_ORDERS, PLATFORMS, SHOP, startConsole } from '../console-app.js';
import { confirm, follow, openPage, press, row, shows, textOf } from './page.js';

async function serve(listener: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export async function startUi(folder: Awaited<ReturnType<typeof workspace>>, ...args: string[]) {
  const command = folder.startWarren(['ui', ...args]);
  return { ...command, url: await eventually(() => /http:\S+/.exec(command.output.stdout)![0]) };
}

export function servingTests() {
  it.each(PLATFORMS)(
    "works on %s under a global prefix and a proxy's, and takes nothing from another origin",
    async (platform) => {
      const { origin, fail, parked } = await startConsole({
        platform,
        console: { path: 'admin/rabbit' },
        beforeInit(app) {
          app.setGlobalPrefix('api').enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
          app.enableCors({ origin: true, credentials: true });
        },
      });
      await fail(...FAILING_ORDERS);
      const url = `${origin}/api/admin/rabbit`;

      const otherSite = await serve((_, response) =>
        response.setHeader('content-type', 'text/html').end('<p>Another site</p>'),
      );
      const other = await openPage(otherSite, { allowedOrigin: origin });
      const write = {
        method: 'POST',
        body: '{"queue":"orders","count":9}',
        headers: { 'content-type': WRITE_CONTENT_TYPE },
      };
      const attempts = [
        ['?call=overview'],
        ['?call=discard', write],
        ['?call=discard', { ...write, mode: 'no-cors' }],
      ] as const;
      const outcomes = [];
      for (const [query, init = {}] of attempts)
        outcomes.push(
          await other.evaluate(
            `fetch('${url}${query}', ${JSON.stringify(init)}).then((answer) => answer.text(), () => '')`,
          ),
        );
      expect(outcomes).toEqual(['', '', '']);
      expect(await parked()).toBe(4);

      const proxy = await serve((incoming, response) => {
        const target = url + incoming.url!.replace('/tools/queues', '');
        const forwarded = request(target, {
          method: incoming.method,
          headers: { ...incoming.headers, host: new URL(url).host },
        });
        forwarded.on('response', (answer) =>
          answer.pipe(response.writeHead(answer.statusCode!, answer.headers)),
        );
        incoming.pipe(forwarded.on('error', () => response.destroy()));
      });
      const page = await openPage(`${proxy}/tools/queues#/failures`);
      await press(row(page, 'Payment'), 'Discard');
      await confirm(page, 'Discard 3 messages', 'Discarded 3 messages');
      await page.goto(`${proxy}/tools/queues/#/failures`);
      await shows(page, '1 message in 1 group');
    },
  );

  it('offers no action when it is read-only, and remembers the theme', async () => {
    const { url, fail } = await startConsole({ console: { readOnly: undefined } });
    await fail(...FAILING_ORDERS);
    const page = await openPage(url);
    const offersNothing = async () =>
      expect(await page.getByRole('button', { name: /Pause|Replay|Discard|Edit|Select/i }).count()).toBe(0);
    await shows(page, 'Read-only');
    for (const [seen, link] of [
      ['handleOrder', 'See why'],
      ['2 groups', 'Payment'],
      ['3 messages', 'order-101'],
      ['Trace id', 'Overview'],
    ]) {
      await shows(page, seen);
      await offersNothing();
      await follow(page, link);
    }
    await press(page, 'Switch between light and dark');
    await page.goto(`${url}?again#/nowhere`);
    await shows(page, 'There is no such page');
    expect(await page.evaluate('getComputedStyle(document.documentElement).colorScheme')).toBe('dark');
  });

  it('warren ui serves the same pages from a file, only with its token', async () => {
    const config = { ...SHOP, control: true };
    const { fail, repair, handled } = await startConsole({ config });
    await fail(...FAILING_ORDERS);
    const folder = await workspace(testConfig(config));
    const [reading, writing] = await Promise.all([startUi(folder), startUi(folder, '--allow-writes')]);
    expect(writing.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/\?token=[\w-]{32}$/);
    const { origin } = new URL(writing.url);
    for (const query of ['', '?asset=script', '?call=overview', '?token=', new URL(reading.url).search])
      expect((await fetch(origin + query)).status).toBe(403);
    expect((await callConsole(reading.url, 'discard', { queue: 'orders', count: 1 })).error).toBe(
      'The console is read-only.',
    );

    const page = await openPage(writing.url);
    await textOf(row(page, 'handleOrder')).toContain('running on 1 instance');
    await follow(page, 'See why');
    repair();
    await press(row(page, 'Payment'), 'Replay');
    await confirm(page, 'Replay 3 messages', 'Replayed 3 messages');
    await expect.poll(() => handled.length).toBe(3);
    writing.child.kill('SIGINT');
    expect(await writing.ended).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('finished replay: {"changed":3'),
    });
  });
}
