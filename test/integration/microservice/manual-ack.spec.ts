import { Controller } from '@nestjs/common';
import { Ctx, EventPattern, MessagePattern, RmqContext } from '@nestjs/microservices';
import type { QueueConfig } from 'nestjs-warren';
import { lastValueFrom } from 'rxjs';
import { expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { proxyTo, serve } from '../../support/microservices.js';

/** Serves a controller that does `act` with the channel, as one written for `noAck: false` would. */
async function serveWithManualAck(
  act: (channel: any, message: any) => unknown,
  queue?: QueueConfig,
  options?: object,
) {
  const messages: any[] = [];
  @Controller()
  class Cats {
    @EventPattern<string>('event')
    handle(@Ctx() context: RmqContext) {
      messages.push(context.getMessage());
      return act(context.getChannelRef(), context.getMessage());
    }

    @MessagePattern('request')
    answer(@Ctx() context: RmqContext) {
      return this.handle(context);
    }
  }
  const { app } = await serve(Cats, queue, options);
  const broker = await observe();
  return {
    broker,
    messages,
    emit: () => broker.send(unique('cats'), { pattern: 'event', data: {} }),
    /** Closing the server requeues every unacked message. */
    leftAfterClose: async () => {
      await app.close();
      return { queue: await broker.count(unique('cats')), parked: await broker.count(unique('cats.dlq')) };
    },
  };
}

it('treats repeated manual acks as one', async () => {
  const { emit, messages, leftAfterClose } = await serveWithManualAck((channel, message) => {
    channel.ack(message);
    channel.ack(message);
  });

  await Promise.all([emit(), emit()]);

  await expect.poll(() => messages).toHaveLength(2);
  expect(await leftAfterClose()).toEqual({ queue: 0, parked: 0 });
});

it.each([
  ['nack', (channel, message) => channel.nack(message), 3, 'exhausted'],
  ['reject', (channel, message) => channel.reject(message, true), 3, 'exhausted'],
  ['nack without requeue', (channel, message) => channel.nack(message, false, false), 1, 'rejected'],
  [
    'nack until redelivered',
    (channel, message) => channel.nack(message, false, !message.fields.redelivered),
    2,
    'rejected',
  ],
])('parks after a %s, and never loops', async (_, act, runs, reason) => {
  const { emit, broker, messages } = await serveWithManualAck(act);

  await emit();

  expect((await broker.take(unique('cats.dlq'))).headers['x-warren-reason']).toBe(reason);
  expect(messages).toHaveLength(runs);
});

it('retries a handler that throws before its ack', async () => {
  const { emit, messages, leftAfterClose } = await serveWithManualAck((channel, message) => {
    if (!message.fields.redelivered) throw new Error('Not yet');
    channel.ack(message);
  });

  await emit();

  await expect.poll(() => messages).toHaveLength(2);
  expect(await leftAfterClose()).toEqual({ queue: 0, parked: 0 });
});

it('with ack: manual, holds a message until some later handler acks it', async () => {
  const { emit, messages, leftAfterClose } = await serveWithManualAck(
    (channel) => {
      if (messages.length === 3) for (const kept of messages.slice(0, 2)) channel.ack(kept);
    },
    { ack: 'manual' },
    { config: { shutdown: { timeout: 100 } } },
  );

  await Promise.all([emit(), emit(), emit()]);

  await expect.poll(() => messages).toHaveLength(3);
  await expect.poll(leftAfterClose).toEqual({ queue: 1, parked: 0 });
});

it.each([
  ['acks first', (channel, message) => (channel.ack(message), 'purr')],
  ['never acks', () => 'purr'],
])('answers and settles a request whose handler %s, with ack: manual', async (_, act) => {
  const { leftAfterClose } = await serveWithManualAck(act, { ack: 'manual', prefetch: 1 });
  const client = proxyTo({ queue: unique('cats') });

  for (const __ of [1, 2]) expect(await lastValueFrom(client.send('request', {}))).toBe('purr');

  expect(await leftAfterClose()).toEqual({ queue: 0, parked: 0 });
});

const forward = (channel, message) => {
  channel.sendToQueue(unique('audit'), message.content, { ...message.properties, headers: { by: 'hand' } });
  channel.ack(message);
};

it('forwards through the channel', async () => {
  const { emit, broker, leftAfterClose } = await serveWithManualAck(forward);
  await (await broker.channel()).assertQueue(unique('audit'));

  await emit();

  const copy = await broker.take(unique('audit'));
  expect([copy.json, copy.headers]).toEqual([{ pattern: 'event', data: {} }, { by: 'hand' }]);
  expect(await leftAfterClose()).toEqual({ queue: 0, parked: 0 });
});

it('does not ack a message whose forwarded copy was unroutable', async () => {
  const { emit, broker, messages } = await serveWithManualAck(forward);

  await emit();

  const parked = await broker.take(unique('cats.dlq'));
  expect(parked.headers['x-exception-message']).toContain(unique('audit'));
  expect(messages).toHaveLength(3);
});
