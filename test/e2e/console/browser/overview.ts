import { expect, it } from 'vitest';
import { startProxy, unique } from '../../../support/index.js';
import { FAILING_ORDERS, SHOP, startConsole } from '../console-app.js';
import { checkLooks, confirm, follow, openPage, press, row, shows, textOf } from './page.js';

export function overviewTests() {
  it('says what needs attention, and pauses and resumes every instance', async () => {
    const queues = { ...SHOP.queues, events: { type: 'quorum' as const, partitions: 2 } };
    const config = { ...SHOP, queues, control: true };
    const { url, fail, broker, logs } = await startConsole({ config });
    await startConsole({ config });
    const page = await openPage(url);
    await shows(page, 'Nothing needs attention');
    await textOf(page.getByRole('navigation')).toBe('Overview Failures Topology');

    await fail(...FAILING_ORDERS);
    await shows(page, '4 messages parked from orders');
    await shows(page, 'Nothing consumes audit It holds 4 messages');
    await textOf(row(page, 'handleOrder')).toContain('running on 2 instances');
    await page.getByRole('img', { name: 'Rising from 0' }).waitFor();
    await page.getByText('2 partitions').click();
    await textOf(row(page, 'events')).toContain('#1: 0');

    await press(page, 'Pause orders');
    await confirm(page, 'Pause', 'Paused on 2 instances');
    await shows(page, 'orders is paused');
    expect(await broker.consumers(unique('orders'))).toBe(0);
    await checkLooks(page, 'overview');
    await press(page, 'Resume');
    await confirm(page, 'Resume', 'Resumed on 2 instances');
    expect(await broker.consumers(unique('orders'))).toBe(2);
    expect(logs).toContain('log: "on-call" at 127.0.0.1 started pause {"queue":"orders"} RabbitConsole');
  });

  it('says when the broker or the server is down, and recovers', async () => {
    const proxy = await startProxy();
    const { url, close } = await startConsole({ config: { ...SHOP, connection: { url: proxy.url } } });
    const page = await openPage(url);
    await shows(page, 'Nothing needs attention');
    proxy.refuse();
    proxy.cut();
    await shows(page, 'RabbitMQ cannot be reached');
    expect(await page.getByText('Nothing needs attention').count()).toBe(0);
    await checkLooks(page, 'broker-down');
    await follow(page, 'Failures');
    await shows(page, 'Reading the parked messages failed RabbitMQ cannot be reached.');

    proxy.heal();
    await textOf(page.getByRole('banner')).toContain('Connected');
    await press(page, 'Try again');
    await shows(page, 'No message is parked');
    await checkLooks(page, 'no-failures');
    await close();
    await shows(page, 'The server of the console cannot be reached');
  });
}
