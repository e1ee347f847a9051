import { once } from 'node:events';
import { get } from 'node:http';
import { Inject, Injectable, Module, ValidationPipe } from '@nestjs/common';
import { RabbitAdmin, RabbitConsumers } from 'nestjs-warren';
import { RabbitConsoleModule } from 'nestjs-warren/console';
import { MemoryBroker } from 'nestjs-warren/testing';
import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { fingerprintOf } from '../../../src/admin/dead-letters/fingerprint.js';
import { CALLS } from '../../../src/console/api/calls.js';
import { WRITES } from '../../../src/console/protocol.js';
import { workspace } from '../../support/cli-workspace.js';
import { bootApp, eventually, testConfig, unique } from '../../support/index.js';
import {
  blockOrders,
  callConsole,
  FAILING_ORDERS,
  parkMany,
  PLATFORMS,
  sendCall,
  SHOP,
  signedIn,
  SMALL_QUEUE,
  startConsole,
} from './console-app.js';

const ALL_CALLS = [...Object.keys(CALLS), 'stop'];
const ALL_ORDERS = { queue: 'orders', count: 1_000_000 };

async function refOf(url: string, search: string) {
  const { result } = await callConsole(url, 'messages', { queue: 'orders', search, limit: 1 });
  return { queue: 'orders', ref: result.messages[0].ref };
}

describe('mounting the console', () => {
  it.each([
    [undefined, 'guards must list at least one Nest guard'],
    [{ guards: [] }, 'guards must list at least one Nest guard'],
    [{ guards: [undefined] }, 'guards.0 must be a guard class'],
    [{ guards: [signedIn], readOnly: 'false' }, 'readOnly must be true or false'],
    [{ guards: [signedIn], path: '' }, 'path must be a path'],
    [{ guards: [signedIn], redcat: () => 1 }, 'redcat'],
  ])('is refused with the options %j', (options, problem) => {
    expect(() => RabbitConsoleModule.forRoot(options as never)).toThrow(problem);
  });

  it('needs RabbitModule', async () => {
    await expect(bootApp({ imports: [RabbitConsoleModule.forRoot({ guards: [signedIn] })] })).rejects.toThrow(
      'needs RabbitModule.forRoot',
    );
  });

  it('works on MemoryBroker', async () => {
    const { url, rabbit } = await startConsole({
      imports: [new MemoryBroker({ realTime: true }).asModule()],
    });
    await rabbit.publish('shop', 'order.placed', FAILING_ORDERS[0].payload);
    await expect.poll(async () => (await callConsole(url, 'overview')).result.parked).toBe(1);
    expect((await callConsole(url, 'drift')).result.drift).toEqual([]);
    expect((await callConsole(url, 'discard', ALL_ORDERS)).result.changed).toBe(1);
  });
});

describe.each(PLATFORMS)('the console on %s', (platform) => {
  it('runs its guard, with what that injects, before every route', async () => {
    const door = { isOpen: false };
    @Module({ providers: [{ provide: 'door', useValue: door }], exports: ['door'] })
    class DoorModule {}
    @Injectable()
    class DoorGuard {
      constructor(@Inject('door') private readonly injected: { isOpen: boolean }) {}
      canActivate = () => this.injected.isOpen;
    }
    const { url, fail, parked } = await startConsole({
      platform,
      console: { guards: [DoorGuard], imports: [DoorModule] },
    });
    await fail(...FAILING_ORDERS);

    const pages = ['', '/', '?asset=script', '?asset=styles', '?asset=icon', '/?call=overview'];
    const statuses = () => Promise.all(pages.map(async (page) => (await fetch(url + page)).status));
    expect(await statuses()).toEqual(pages.map(() => 403));
    for (const name of ALL_CALLS)
      expect(await callConsole(url, name, ALL_ORDERS), name).toMatchObject({
        status: 403,
        message: 'Forbidden resource',
      });
    expect(await parked()).toBe(4);
    door.isOpen = true;
    expect(await statuses()).toEqual(pages.map(() => 200));
    expect((await fetch(`${url}/other`)).status).toBe(404);
  });

  it('is read-only unless told otherwise', async () => {
    const { url, fail, parked } = await startConsole({ platform, console: { readOnly: undefined } });
    await fail(...FAILING_ORDERS);
    for (const name of WRITES) {
      expect(await callConsole(url, name, ALL_ORDERS), name).toMatchObject({
        status: 403,
        error: 'The console is read-only.',
      });
      expect((await fetch(`${url}?call=${name}&input=${JSON.stringify(ALL_ORDERS)}`)).status, name).toBe(405);
    }
    expect(await parked()).toBe(4);
  });

  it('refuses other origins and bad input, even in an app whose CORS allows everyone', async () => {
    const { url, origin, fail, parked } = await startConsole({
      platform,
      beforeInit: (app) => app.enableCors({ origin: true, credentials: true }),
    });
    await fail(...FAILING_ORDERS);
    const discard = async (headers: Record<string, string>, input: object = ALL_ORDERS) =>
      (await sendCall(url, 'discard', input, { headers })).status;

    expect(await discard({ 'sec-fetch-site': 'cross-site' })).toBe(403);
    expect(await discard({ 'sec-fetch-site': 'same-site' })).toBe(403);
    expect(await discard({ origin: 'null' })).toBe(403);
    expect(await discard({ origin: 'http://other.example', 'x-forwarded-host': 'other.example' })).toBe(403);
    expect(await discard({ origin, 'content-type': 'text/plain' })).toBe(415);
    expect(await discard({ origin }, { ...ALL_ORDERS, grup: 'mistyped' })).toBe(400);
    expect(await discard({ origin }, { ...ALL_ORDERS, group: '' })).toBe(400);
    expect(await discard({ origin }, { ...ALL_ORDERS, refs: [] })).toBe(400);
    expect(
      (await callConsole(url, 'discard', { ...ALL_ORDERS, queue: 'of.another.service' })).error,
    ).toContain('has no queue');
    expect((await callConsole(url, 'constructor')).status).toBe(404);
    expect(await parked()).toBe(4);

    const page = await fetch(url, { headers: { origin: 'http://other.example' } });
    expect(page.headers.get('access-control-allow-origin')).toBeNull();
    expect(page.headers.get('content-security-policy')).toMatch(
      /default-src 'none'; script-src 'self';.*frame-ancestors 'none'/,
    );
    expect((await callConsole(url, 'discard', ALL_ORDERS, { headers: { origin } })).result.changed).toBe(4);
  });

  it("takes an edit larger than the app's body limit, and logs who sent it without the body", async () => {
    const { url, fail, handled, logs } = await startConsole({
      platform,
      config: { ...SHOP, limits: { messageBytes: 2_000_000 } },
      beforeInit: (app) => app.useGlobalPipes(new ValidationPipe({ whitelist: true })),
    });
    await fail(FAILING_ORDERS[3]);
    const address = await refOf(url, '104');
    const edit = (length: number) =>
      callConsole(url, 'edit', { ...address, text: JSON.stringify({ total: 1, note: 'x'.repeat(length) }) });
    expect((await edit(1_500_000)).result.messageId).toContain('order-104');
    await expect.poll(() => handled[0]?.payload.note.length).toBe(1_500_000);
    expect(logs.filter((line) => line.includes('RabbitConsole') && line.includes('edit'))).toEqual([
      `log: "on-call" at 127.0.0.1 started edit ${JSON.stringify(address)} RabbitConsole`,
      expect.stringContaining('"on-call" at 127.0.0.1 finished edit: {"messageId":"order-104'),
    ]);
    await callConsole(url, 'stop', { job: 'j' });
    expect(logs.join()).toContain('"on-call" at 127.0.0.1 started stop');
    expect((await edit(4_100_000)).status).toBe(413);
  });
});

describe('parked messages in the console', () => {
  it('are redacted wherever they show, cannot be searched, and keep hidden values through an edit', async () => {
    const redact = (payload: any) => ({ ...payload, card: '****' });
    const { url, fail, handled, broker, parked } = await startConsole({ console: { redact } });
    await fail({ messageId: 'masked', payload: { total: 'many', card: 'secret-card' } });
    await broker.send(unique('orders'), Buffer.from('{"card":"secret-card"'), {
      messageId: 'broken',
      contentType: 'application/json',
    });
    await expect.poll(parked).toBe(2);
    const [masked, broken] = [await refOf(url, 'masked'), await refOf(url, 'broken')];

    expect((await callConsole(url, 'messages', { queue: 'orders', limit: 9 })).text).not.toContain('secret');
    expect((await callConsole(url, 'failures', { search: 'secret' })).result.groups).toEqual([]);
    expect((await callConsole(url, 'message', broken)).result.body).toMatchObject({
      format: 'hidden',
      text: '',
    });
    expect((await callConsole(url, 'download', broken)).error).toContain('cannot be redacted');
    expect(atob((await callConsole(url, 'download', masked)).result.base64)).toBe(
      '{"total":"many","card":"****"}',
    );
    const shown = await callConsole(url, 'message', masked);
    expect(shown.text).not.toContain('secret');

    const { text, isDecoded } = shown.result.body;
    await callConsole(url, 'edit', { ...masked, isDecoded, text: text.replace('"many"', '3') });
    await expect.poll(() => handled[0]?.payload).toEqual({ total: 3, card: 'secret-card' });
  });

  it('are not quoted by the errors of a parser or a schema, on the page or in the log', async () => {
    const { url, app, broker, logs } = await startConsole({
      config: { queues: { cards: {} } },
      console: { redact: (payload: any) => ({ ...payload, card: '****' }) },
    });
    const card = z.string().max(3, { error: ({ input }) => `${input as string} is too long` });
    await app.get(RabbitConsumers).subscribe('cards', () => {}, { schema: z.object({ card }) });
    await broker.send(unique('cards'), Buffer.from('{"card":"secret"}'), { contentType: 'application/json' });
    await expect.poll(() => broker.count(unique('cards.dlq'))).toBe(1);
    // As a custom codec's error would be parked.
    const error = 'The message cannot be decoded: unexpected "secret"';
    await broker.send(unique('cards.dlq'), Buffer.from('secret'), {
      headers: { 'x-warren-reason': 'undecodable', 'x-exception-message': error },
    });
    await expect.poll(() => broker.count(unique('cards.dlq'))).toBe(2);
    const stored = await app.get(RabbitAdmin).deadLetters('cards').list();
    expect(stored.map(({ error }) => error?.includes('secret'))).toEqual([true, true]);

    const list = await callConsole(url, 'messages', { queue: 'cards', limit: 9 });
    const addresses = list.result.messages.map(({ ref }: any) => ({ queue: 'cards', ref }));
    const invalid = addresses[list.result.messages.findIndex(({ reason }: any) => reason === 'invalid')];
    const edit = await callConsole(url, 'edit', {
      ...invalid,
      isDecoded: true,
      text: '{"card":"****","n":1}',
    });
    const answers = [list, edit, await callConsole(url, 'failures')];
    for (const address of addresses) answers.push(await callConsole(url, 'message', address));
    await callConsole(url, 'edit', { ...invalid, isDecoded: true, text: '{"card":secret}' });

    expect(edit.error).toContain('schema at card.');
    expect(answers.slice(3).map(({ result }) => result.ref)).toEqual(stored.map(fingerprintOf));
    expect(answers.map(({ text }) => text).join()).not.toContain('secret');
    expect((await callConsole(url, 'failures', { search: 'secret' })).result.groups).toEqual([]);
    expect(logs.filter((line) => line.includes('could not edit'))).toEqual(
      Array(2).fill(expect.stringContaining('could not edit: The body is not valid. RabbitConsole')),
    );
  });

  it('show and find only the headers that redactHeaders returns, and are replayed with all', async () => {
    const redactHeaders = (headers: any) => ((headers.user.token = '****'), headers);
    const { url, fail, admin, parked } = await startConsole({ console: { redactHeaders } });
    await fail(
      { ...FAILING_ORDERS[0], headers: { tenant: 'north', user: { token: 'secret' } } },
      { ...FAILING_ORDERS[1], headers: { tenant: 'secret' } },
    );
    const found = async (filter: object) => (await callConsole(url, 'failures', filter)).result.groups.length;
    const address = await refOf(url, 'order-101');

    expect((await callConsole(url, 'message', address)).result.headers).toContainEqual([
      'user',
      '{"token":"****"}',
    ]);
    expect((await callConsole(url, 'message', await refOf(url, 'order-102'))).result.headers).toEqual([]);
    expect([await found({ search: 'secret' }), await found({ header: 'tenant=secret' })]).toEqual([0, 0]);
    expect(await found({ header: 'tenant=north' })).toBe(1);
    const replay = await callConsole(url, 'replay', { queue: 'orders', refs: [address.ref], count: 1 });
    expect(replay.result.changed).toBe(1);
    await expect.poll(parked).toBe(2);
    const [again] = await admin.deadLetters('orders').list({ id: 'order-101' });
    expect(again!.properties.headers.user).toEqual({ token: 'secret' });
  });

  it('are not reported as none if their queue cannot be counted', async () => {
    const { url, broker } = await startConsole();
    await (await broker.channel()).assertQueue(unique('audit.dlq'), { exclusive: true });
    expect((await callConsole(url, 'failures')).result.unreadable).toMatchObject([{ queue: 'audit' }]);
    expect((await callConsole(url, 'overview')).text).toContain('parked messages of audit cannot be counted');
  });

  it('are back in order, each once, when the app shuts down right after a look at a quorum queue', async () => {
    const { url, broker, close, parked } = await startConsole({
      config: { queues: { orders: { type: 'quorum' } } },
    });
    await parkMany(broker, 600);
    await callConsole(url, 'messages', { queue: 'orders', limit: 1 });
    await close();
    await expect.poll(parked).toBe(600);
    expect((await broker.take(unique('orders.dlq'))).properties.messageId).toBe('m0');
  });

  it('are spared by a discard that was confirmed before they failed', async () => {
    const { url, fail, parked } = await startConsole();
    await fail(FAILING_ORDERS[0]);
    const [{ id, count, lastSeen }] = (await callConsole(url, 'failures')).result.groups;
    const discard = async () =>
      (await callConsole(url, 'discard', { queue: 'orders', group: id, count, lastSeen })).result.changed;
    expect(await discard()).toBe(1);
    await fail(FAILING_ORDERS[1]);
    expect(await discard()).toBe(0);
    expect(await parked()).toBe(1);
  });

  it('are all seen by two who look at once, and replayed once by two who start at once', async () => {
    const { url, broker, handled, parked } = await startConsole();
    await parkMany(broker, 600);
    const both = (name: string, input?: object) =>
      Promise.all([callConsole(url, name, input), callConsole(url, name, input)]);
    expect((await both('failures')).map(({ result }) => result.groups[0].count)).toEqual([600, 600]);
    const [first, second] = await both('replay', { queue: 'orders', count: 600 });
    expect(first.result.changed + second.result.changed).toBe(600);
    await expect.poll(() => handled.length).toBe(600);
    expect(await parked()).toBe(0);
  });

  it.each(['the page disconnects', 'the app shuts down'])(
    'are not lost when %s during a replay',
    async (cause) => {
      const { url, broker, close, logs, parked } = await startConsole({ config: SMALL_QUEUE });
      await callConsole(url, 'pause', { queue: 'orders' });
      await blockOrders(broker);
      await parkMany(broker, 300);
      const page = new AbortController();
      await sendCall(url, 'replay', ALL_ORDERS, { signal: page.signal });
      await expect.poll(() => broker.count(unique('orders'))).toBe(10);
      if (cause === 'the page disconnects') page.abort();
      else await close();
      await expect
        .poll(() => logs.find((line) => line.includes('finished replay')))
        .toContain('"changed":10,"wasStopped":true');
      await expect.poll(parked).toBe(290);
    },
  );
});

it('warren ui answers only to the names of loopback, even with its token', async () => {
  const command = (await workspace(testConfig(SHOP))).startWarren(['ui']);
  const url = await eventually(() => /http:\S+/.exec(command.output.stdout)![0]);
  const statusFor = async (host: string) =>
    (await once(get(url, { headers: { host } }), 'response'))[0].resume().statusCode;

  const hosts = [new URL(url).host, 'localhost:8080', 'other.example', 'localhost.other.example'];
  expect(await Promise.all(hosts.map(statusFor))).toEqual([200, 200, 403, 403]);
  command.child.kill('SIGINT');
  await command.ended;
});
