import { expect, it } from 'vitest';
import { PublishBuffer } from '../../../src/transport/publish-buffer.js';
import { isolateFailedPublish } from '../../../src/amqp/publish/isolate-failed-publish.js';
import { ConfirmTracker } from '../../../src/amqp/publish/confirm-tracker.js';
import { VirtualClock } from '../../../src/testing/virtual-clock.js';

const buffer = new PublishBuffer(
  { maxPending: 100, maxPendingBytes: 100 },
  () => '',
  new VirtualClock(() => {}),
);

function publishTo(routingKey: string) {
  const message = {
    exchange: '',
    routingKey,
    content: Buffer.alloc(0),
    mandatory: true,
    properties: { headers: {} },
  };
  return buffer.add({ message, bytes: 0 }, { timeout: 1000 });
}

/** The broker closes the connection with an internal error, while these are unconfirmed. */
function crashWhileUnconfirmed(publishes: ReturnType<typeof publishTo>[], version = '4.2.5') {
  const unconfirmed = new ConfirmTracker(() => {});
  for (const publish of publishes) publish.moveTo(unconfirmed);
  isolateFailedPublish(
    { unconfirmed, refusal: undefined },
    {
      server: { product: 'RabbitMQ', version },
      refusal: undefined,
      internalError: { code: 541, text: 'INTERNAL_ERROR' },
    },
  );
}

it('fails a message that keeps crashing the connection, once it has been sent in isolation', async () => {
  const [poison, neighbour] = [publishTo('poison'), publishTo('orders')];

  crashWhileUnconfirmed([poison, neighbour]);
  crashWhileUnconfirmed([poison, neighbour]);
  expect([poison, neighbour]).toMatchObject(Array(2).fill({ settled: false, isIsolated: true }));
  crashWhileUnconfirmed([poison]);

  await expect(poison.outcome).rejects.toMatchObject({
    code: 'UNCONFIRMED',
    message: expect.stringContaining('INTERNAL_ERROR'),
  });
  expect(neighbour.settled).toBe(false);
});

it.each(['3.10.8', '3.11.3'])(
  'fails direct replies at once on %s, and counts no failure against other messages',
  async (version) => {
    const [reply, neighbour] = [publishTo('amq.rabbitmq.reply-to.caller'), publishTo('orders')];

    crashWhileUnconfirmed([neighbour, reply], version);

    await expect(reply.outcome).rejects.toMatchObject({ code: 'UNCONFIRMED' });
    expect(neighbour).toMatchObject({ settled: false, channelFailures: 0 });
  },
);

it.each(['3.10.12', '3.11.4', '4.2.5'])('resends a direct reply on %s', (version) => {
  const reply = publishTo('amq.rabbitmq.reply-to.caller');

  crashWhileUnconfirmed([reply], version);

  expect(reply.settled).toBe(false);
});
