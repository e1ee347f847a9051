import { expect, it } from 'vitest';
import { unique } from '../../../support/index.js';
import { FAILING_ORDERS, SHOP, startConsole } from '../console-app.js';
import { checkLooks, follow, openPage, press, shows, textOf } from './page.js';

export function topologyTests() {
  it('draws the counts and the drift, and traces a routing key', async () => {
    const { url, fail, broker } = await startConsole({
      config: { ...SHOP, queues: { ...SHOP.queues, mail: {}, sms: {} } },
    });
    await fail(...FAILING_ORDERS);
    await broker.deleteQueue(unique('mail'));
    await broker.deleteQueue(unique('sms'));
    await (await broker.channel()).assertQueue(unique('sms'), { maxLength: 5 });
    const page = await openPage(`${url}#/topology`);
    const marked = page.locator('.node.marked .name');
    await shows(page, `${unique('mail')} It is missing on the broker`);
    await shows(page, 'maxLength (x-max-length) is 5 on the broker');
    await expect
      .poll(() => page.locator('.node', { hasText: 'orders' }).textContent())
      .toContain('0 ready · 4 parked');
    expect(await page.locator('.node.drift').count()).toBe(2);

    await page.getByLabel('Routing key').fill('order.eu.placed');
    await press(page, 'Trace');
    await shows(page, 'It reaches 1 queue');
    await expect.poll(() => marked.allTextContents()).toEqual([unique('shop'), unique('audit')]);
    await checkLooks(page, 'topology');
    await page.getByLabel('Routing key').fill('refund');
    await press(page, 'Trace');
    await shows(page, 'No queue receives it');
    await page.locator('.node', { hasText: 'orders' }).click();
    await shows(page, `Receives from ${unique('shop')} order.*`);
    await follow(page, 'Overview');
    await shows(page, 'mail cannot be counted');
  });

  it('stays usable with 200 queues', async () => {
    const queue = (id: number) => [
      `q${id}`,
      { durable: true, bindings: [{ exchange: 'shop', routingKey: `key.${id}` }] },
    ];
    const queues = Object.fromEntries(Array.from({ length: 200 }, (_, id) => queue(id)));
    const { url } = await startConsole({ config: { exchanges: SHOP.exchanges, queues } });
    const page = await openPage(url);
    await shows(page, 'in 200 queues');
    await page.getByLabel('Queue name').fill('q137');
    await press(page, 'Find');
    await textOf(page.locator('.row-title')).toBe('q137');
    await follow(page, 'q137');
    await shows(page, '2 of 201 exchanges and queues');
    await follow(page, 'Show all');
    await expect.poll(() => page.locator('.node').count()).toBe(201);
    await page.getByLabel('Routing key').fill('key.42');
    await press(page, 'Trace');
    await expect
      .poll(() => page.locator('.node .name').allTextContents())
      .toEqual([unique('shop'), unique('q42')]);
  });
}
