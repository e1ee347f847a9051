import { readFile } from 'node:fs/promises';
import type { Page } from 'playwright-core';
import { expect, it } from 'vitest';
import { unique } from '../../../support/index.js';
import { blockOrders, FAILING_ORDERS, parkMany, SMALL_QUEUE, startConsole } from '../console-app.js';
import { checkLooks, confirm, follow, openPage, press, row, shows, textOf } from './page.js';

export const markup = (field: string) =>
  `"'><img src=x class=injected onerror=alert(1)></script><b>${field}</b>`;

async function download(page: Page) {
  const [file] = await Promise.all([page.waitForEvent('download'), press(page, 'Download')]);
  return readFile(await file.path());
}

async function openMessage(page: Page, url: string, id: string) {
  await page.goto(`${url}#/group?queue=orders&search=${id}`);
  await follow(page, id);
}

export function failureTests() {
  it('leads from the overview to the cause, repairs one message and replays a group', async () => {
    const { url, fail, handled, repair, parked, broker } = await startConsole();
    await fail(...FAILING_ORDERS);
    const page = await openPage(url);
    await follow(page, 'See why');
    await shows(page, '4 messages in 2 groups');
    await textOf(row(page, 'Payment * timed out')).toMatch(/orders permanent .* 3 /);
    await checkLooks(page, 'failures');

    await follow(row(page, 'Payment'), 'Payment');
    await shows(page, '3 messages');
    await checkLooks(page, 'group');
    await follow(page, 'order-102');
    await page.reload();
    for (const text of [
      'Payment 102 timed out',
      'the socket hung up',
      'console-app.ts:',
      '"id": 102',
      'tenant south',
      `Trace id ${'4bf92f35'.repeat(4)}`,
      'Attempts 1',
    ])
      await shows(page, text);
    await checkLooks(page, 'message');
    await page.locator('time').click();
    await textOf(page.locator('time')).toMatch(/\d{4}.*:\d\d:\d\d.*GMT\+/);

    await follow(page, 'Failures');
    await row(page, 'invalid').getByRole('link').click();
    await follow(page, 'order-104');
    await press(page, 'Edit and replay');
    await page.getByLabel('New body').fill('{ "total": ');
    await shows(page, 'This is not JSON yet');
    await checkLooks(page, 'editor');
    await page.getByLabel('New body').fill('{ "total": "still text" }');
    await press(page, 'Replay edited message');
    await confirm(page, 'Replay', 'expected number');
    expect(await page.getByLabel('New body').inputValue()).toContain('still text');
    await page.getByLabel('New body').fill('{ "total": 12.5 }');
    await press(page, 'Replay edited message');
    await confirm(page, 'Replay', 'Replayed the edited message');
    await expect
      .poll(() => handled)
      .toMatchObject([
        {
          payload: { total: 12.5 },
          routingKey: 'order.placed',
          messageId: expect.stringMatching(/^order-104./),
        },
      ]);
    await shows(page, 'No message of this group is parked now');

    repair();
    await follow(page, 'Show all failures');
    await press(row(page, 'Payment'), 'Replay');
    await checkLooks(page, 'confirm');
    await confirm(page, 'Replay 3 messages', 'Replayed 3 messages');
    await shows(page, 'No message is parked');
    await expect.poll(() => handled.length).toBe(4);
    expect([await parked(), await broker.count(unique('audit'))]).toEqual([0, 4]);
  });

  it('searches, and acts only on what matches or is selected, also by keyboard', async () => {
    const { url, fail, handled, repair, admin } = await startConsole();
    await fail(...FAILING_ORDERS);
    const ids = async () => (await admin.deadLetters('orders').list()).map(({ messageId }) => messageId);
    const page = await openPage(`${url}#/failures`);
    await shows(page, '4 messages in 2 groups');
    await page.keyboard.press('/');
    await page.keyboard.type('12,50\n');
    await shows(page, '1 message in 1 group');
    await page.goBack();
    await shows(page, '4 messages in 2 groups');
    expect(await page.getByRole('searchbox').inputValue()).toBe('');

    await page.getByLabel('Header').fill('tenant=north');
    await page.keyboard.press('Enter');
    await shows(page, '1 message in 1 group');
    await page.getByRole('button', { name: 'Discard' }).press('Enter');
    await shows(page, 'It cannot be undone');
    await page.keyboard.press('Escape');
    await page.getByRole('dialog').waitFor({ state: 'detached' });
    expect(await ids()).toHaveLength(4);
    await page.keyboard.press('Enter');
    await shows(page, 'It cannot be undone');
    await page.keyboard.press('Tab');
    await page.keyboard.press('Enter');
    await shows(page, 'Discarded 1 message');
    await page.keyboard.press('Enter');
    await shows(page, 'No parked message matches');
    expect(await ids()).toEqual(['order-101', 'order-102', 'order-104']);

    repair();
    await follow(page, 'Show all failures');
    await follow(page, 'Payment');
    await page.getByLabel('Select order-102').check();
    await press(page, 'Replay selected');
    await confirm(page, 'Replay 1 message', 'Replayed 1 message');
    await expect.poll(() => handled.map(({ messageId }) => messageId)).toEqual(['order-102']);
    await follow(page, 'order-101');
    await press(page, 'Discard');
    await confirm(page, 'Discard 1 message', 'Discarded 1 message');
    await shows(page, 'No message of this group');
    await page.goBack();
    await shows(page, 'This message is no longer parked');
    expect(await ids()).toEqual(['order-104']);
  });

  it('says when it shows a part, and shows the progress of a replay that can be stopped', async () => {
    const { url, broker, parked } = await startConsole({ config: SMALL_QUEUE });
    const page = await openPage(url);
    await press(page, 'Pause orders');
    await confirm(page, 'Pause', 'Paused on 1 instance');
    await blockOrders(broker);
    await parkMany(broker, 10_200, 3);
    await follow(page, 'Failures');
    await shows(page, 'This shows only a part: 10,000 of 10,200 parked messages');
    await follow(page, 'Read all');
    await shows(page, '10,200 messages in 3 groups');

    await press(row(page, 'Cause B'), 'Replay');
    await press(page, 'Replay 3,400 messages');
    await textOf(page.getByRole('dialog')).toContain('10 of 3,400');
    await checkLooks(page, 'progress');
    await page.keyboard.press('Escape');
    await press(page.getByRole('dialog'), 'Stop');
    await shows(page, 'Stopped. Replayed 10 of 3,400 messages');
    await expect.poll(parked).toBe(10_190);
  });

  it('shows markup in every field of a message as text', async () => {
    const { url, broker } = await startConsole();
    const names = [
      'x-warren-reason',
      'x-exception-message',
      'x-exception-type',
      'x-exception-stacktrace',
      'x-original-exchange',
      'x-original-routingKey',
      'traceparent',
      'x-warren-attempts',
      'x-warren-failed-at',
    ];
    const properties = [
      'messageId',
      'correlationId',
      'replyTo',
      'type',
      'appId',
      'contentType',
      'contentEncoding',
    ];
    const each = (fields: string[]) => Object.fromEntries(fields.map((field) => [field, markup(field)]));
    await broker.send(unique('orders.dlq'), Buffer.from(markup('body')), {
      ...each(properties),
      headers: { ...each(names), [markup('name')]: { nested: [markup('nested')] } },
    });
    await broker.send(
      unique('orders.dlq'),
      { [markup('key')]: markup('value') },
      { messageId: 'as-json', contentType: 'application/json' },
    );

    const page = await openPage(
      `${url}?q=${encodeURIComponent(markup('query'))}#/failures?search=${encodeURIComponent('</script>')}`,
    );
    const hasNoMarkup = async () => expect(await page.locator('.injected, img, b').count()).toBe(0);
    await press(row(page, '<img'), 'Discard');
    await textOf(page.getByRole('dialog')).toContain('<img');
    await hasNoMarkup();
    await press(page, 'Back');
    await follow(page, '<img');
    await shows(page, markup('messageId'));
    await hasNoMarkup();
    await follow(page, 'messageId');
    for (const field of [...names, ...properties, 'name', 'nested', 'body'])
      await shows(page, `<b>${field}</b>`);
    await hasNoMarkup();
    await follow(page, 'x-original-routingKey');
    await shows(page, 'No queue receives it');
    await hasNoMarkup();
    await openMessage(page, url, 'as-json');
    await shows(page, '<b>value</b>');
    await hasNoMarkup();
  });

  it('cuts a 16 MB body and dumps binary bytes, and lets both be downloaded and replaced', async () => {
    const { url, broker, handled } = await startConsole();
    const large = Buffer.from(`{"id":9007199254740993,"note":"${'x'.repeat(16_000_000)}"}`);
    const binary = Buffer.from(Array.from({ length: 256 }, (_, index) => 255 - index));
    await broker.send(unique('orders.dlq'), binary, {
      messageId: 'raw-bytes',
      contentType: 'application/octet-stream',
    });
    const page = await openPage(url);
    await openMessage(page, url, 'raw-bytes');
    await shows(page, '0000 ff fe fd');
    await checkLooks(page, 'binary');
    expect(await download(page)).toEqual(binary);

    await broker.send(unique('orders.dlq'), large, { messageId: 'large', contentType: 'application/json' });
    await openMessage(page, url, 'large');
    await shows(page, 'Body, 15.3 MiB');
    await shows(page, 'This shows only the start');
    await shows(page, '9007199254740993');
    expect((await page.content()).length).toBeLessThan(100_000);
    expect((await download(page)).equals(large)).toBe(true);
    await press(page, 'Edit and replay');
    await page
      .getByLabel('choose the file')
      .setInputFiles({ name: 'new.json', mimeType: 'application/json', buffer: Buffer.from('{"total":7}') });
    await press(page, 'Replay edited message');
    await confirm(page, 'Replay', 'Replayed the edited message');
    await expect.poll(() => handled[0]?.payload).toEqual({ total: 7 });
  });
}
