import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { AmqpConnectionManagerClass } from 'amqp-connection-manager';
import { type Channel, type ChannelModel, connect } from 'amqplib';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { flushFrames, sendMessage } from '../../../src/amqp/amqplib-frames.js';
import { frameBytesOf, repeatMissedClose, patchConnection, tx } from '../../../src/amqp/amqplib-internals.js';
import { ignore } from '../../../src/util/async.js';
import { brokerUrl, observe, startProxy, unique } from '../../support/index.js';
import { CONNECTION_OPEN_OK, FORCED_CLOSE } from '../../support/frames.js';

async function open(url = brokerUrl) {
  const model = (await connect(url, { noDelay: true })).on('error', ignore);
  onTestFinished(() => model.close().catch(ignore));
  return model;
}

const socketOf = (model: ChannelModel): Socket => Reflect.get(model.connection, 'stream');
const numberOf = (channel: object): number => Reflect.get(channel, 'ch');
const message = (routingKey: string, bytes = 1) => ({
  exchange: '',
  routingKey,
  mandatory: false,
  content: Buffer.alloc(bytes),
  properties: { headers: {} },
});

// Some patches are tested both on and off. The unpatched case fails once amqplib no longer needs the patch.
describe('amqplib', () => {
  it('reuses the number of a closed channel only after the last frames of that channel', async () => {
    const model = await open();
    patchConnection(model);
    const refused = (await model.createChannel()).on('error', ignore);
    // At this event, the answer to the broker's close has not been written yet.
    const successor = new Promise<Channel>((resolve) =>
      refused.on('close', () => resolve(model.createChannel())),
    );

    for (let count = 0; count < 10; count++) sendMessage(refused, message(unique('nobody'), 2 ** 20));
    sendMessage(refused, { ...message(''), exchange: unique('missing') });

    expect(numberOf(await successor)).toBe(numberOf(refused));
    expect(await (await successor).assertQueue(unique('jobs'))).toMatchObject({ messageCount: 0 });
  });

  it.each([
    ['writes each message by itself', false, 20],
    ['when patched, writes the messages of one turn at once', true, 1],
  ])('%s', async (_, isPatched, writes) => {
    const model = await open();
    if (isPatched) patchConnection(model);
    const channel = await model.createChannel();
    const socket = socketOf(model);
    expect(socket).toBeInstanceOf(Socket);
    const spies = [vi.spyOn(socket, '_write'), vi.spyOn(socket as Required<Socket>, '_writev')];

    for (let index = 0; index < 20; index++) {
      if (isPatched) sendMessage(channel, message(unique('nobody')));
      else channel.publish('', unique('nobody'), Buffer.alloc(1));
    }
    await nextTurn();
    await nextTurn();

    expect(spies.flatMap((spy): unknown[] => spy.mock.calls)).toHaveLength(writes);
  });

  it('knows the frame size that was agreed on', async () => {
    const url = new URL(brokerUrl);
    url.searchParams.set('frameMax', '9000');
    expect(frameBytesOf(await open(url.href))).toBe(9000);
  });

  it('writes a message as publish() does, and passes on its return and its confirm', async () => {
    const model = await open();
    patchConnection(model);
    const channel = await model.createConfirmChannel();
    const { queue } = await channel.assertQueue(unique('jobs'));
    const content = Buffer.from('body');
    const properties = {
      headers: { text: 'é', list: [1, { deep: true }] },
      contentType: 'text/plain',
      deliveryMode: 2,
      priority: 3,
      expiration: '60000',
      messageId: 'id',
      timestamp: 1_700_000_000,
    };
    const [returned, confirmed] = [once(channel, 'return'), once(channel, 'ack')];
    const observer = await observe();

    for (const routingKey of [queue, unique('nobody')])
      sendMessage(channel, { exchange: '', routingKey, mandatory: true, content, properties });
    await confirmed;
    await observer.send(queue, content, properties);

    const [ours, theirs] = [await observer.take(queue), await observer.take(queue)];
    expect(ours).toMatchObject({ text: 'body', properties });
    expect(ours.properties).toEqual(theirs.properties);
    expect(await returned).toMatchObject([{ fields: { routingKey: unique('nobody') } }]);
  });

  it("writes a channel's frames on demand, and says when a full socket leaves it no room", async () => {
    const proxy = await startProxy();
    const model = await open(proxy.url);
    patchConnection(model);
    const channel = await model.createConfirmChannel();
    const socket = socketOf(model);
    const before = socket.bytesWritten;
    const send = (bytes: number) => sendMessage(channel, message(unique('nobody'), bytes));

    expect(Array.from({ length: 20 }, () => send(100))).not.toContain(false);
    expect([flushFrames(channel), socket.bytesWritten - before > 2000]).toEqual([true, true]);

    proxy.stall();
    expect(Array.from({ length: 32 }, () => send(2 ** 20))).toContain(false);
    expect(flushFrames(channel)).toBe(false);
    proxy.heal();
    await once(channel, 'drain');
    expect(send(100)).toBe(true);
  });

  it("keeps writing while an app's test has replaced setImmediate with a fake timer", async () => {
    const model = await open();
    patchConnection(model);
    vi.useFakeTimers({ toFake: ['setImmediate'] });
    onTestFinished(() => void vi.useRealTimers());

    const channel = await model.createChannel();

    await expect(channel.checkExchange('amq.topic')).resolves.toBeDefined();
  });

  it('shows a close that came with the end of the handshake, and no other', async () => {
    const proxy = await startProxy();
    proxy.when('toClient', CONNECTION_OPEN_OK, () => FORCED_CLOSE);
    const [closed, alive] = [await open(proxy.url), await open(proxy.url)];
    const heard: unknown[] = [];
    for (const model of [closed, alive]) model.on('close', () => heard.push(model));

    expect([repeatMissedClose(closed), repeatMissedClose(alive)]).toEqual([true, false]);
    expect(heard.map((model) => model === closed)).toEqual([true]);
  });

  it("carries a transaction's methods, and the broker's refusal of one", async () => {
    const channel = (await (await open()).createChannel()).on('error', ignore);
    const { queue } = await channel.assertQueue(unique('jobs'));

    await tx(channel, 'select');
    for (const end of ['rollback', 'commit'] as const) {
      channel.sendToQueue(queue, Buffer.from(end));
      await tx(channel, end);
    }

    expect((await (await observe()).take(queue)).text).toBe('commit');
    channel.publish(unique('missing'), '', Buffer.alloc(0));
    await expect(tx(channel, 'rollback')).rejects.toMatchObject({
      code: 404,
      message: expect.stringMatching(/with message "NOT_FOUND.*"$/),
    });
  });

  it("passes on the broker's confirms and nacks with their numbers", async () => {
    const channel = await (await open()).createConfirmChannel();
    const { queue } = await channel.assertQueue(unique('jobs'), { maxLength: 1, overflow: 'reject-publish' });

    for (const [index, event] of ['ack', 'nack'].entries()) {
      channel.sendToQueue(queue, Buffer.alloc(1));
      expect(await once(channel, event)).toMatchObject([
        { deliveryTag: index + 1, multiple: expect.any(Boolean) },
      ]);
    }
  });

  it('names the error of a publish on a connection that is closing', async () => {
    const model = await open();
    patchConnection(model);
    const channel = await model.createChannel();

    const closing = model.close();

    expect(() => sendMessage(channel, message(unique('nobody')))).toThrow(
      expect.objectContaining({ name: 'IllegalOperationError' }),
    );
    await closing;
  });
});

describe('amqp-connection-manager', () => {
  it('names a node by the very object that it was given, and reads its settings after each event', async () => {
    const proxy = await startProxy();
    const { hostname, port, username, password, pathname } = new URL(proxy.url);
    const address = { hostname, port: Number(port), username, password, vhost: pathname.slice(1) };
    const anHour = 3600;
    const manager = new AmqpConnectionManagerClass([address], { reconnectTimeInSeconds: anHour });
    onTestFinished(() => manager.close());
    const seen: unknown[] = [];
    const tryAgainAtOnce = () => {
      manager.reconnectTimeInSeconds = 0;
      manager.connectionOptions = {};
    };
    // Node refuses this before it connects.
    manager.connectionOptions = { localAddress: 'none' } as object;
    manager.on('connectFailed', ({ url }) => (seen.push(['failed', url === address]), tryAgainAtOnce()));
    manager.on('disconnect', () => (seen.push(['lost']), tryAgainAtOnce()));
    manager.on('connect', ({ url }) => {
      manager.reconnectTimeInSeconds = anHour;
      if (seen.push(['connected', (url as unknown) === address]) === 2) proxy.cut();
    });

    await manager.connect();

    await expect
      .poll(() => seen)
      .toEqual([['failed', true], ['connected', true], ['lost'], ['connected', true]]);
  });
});

it('only the amqplib-*.ts files use private members of the AMQP libraries', () => {
  const folder = join(import.meta.dirname, '../../../src/amqp');
  const usesInternals = /as unknown as|as any\b|as never[;,)]|@ts-|\._\w|\['_|\.emit\(|from 'amqp[\w-]+\//;

  const files = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter(
    (name) => name.endsWith('.ts') && usesInternals.test(readFileSync(join(folder, name), 'utf8')),
  );

  expect(files).toEqual(['amqplib-frames.ts', 'amqplib-internals.ts']);
});
