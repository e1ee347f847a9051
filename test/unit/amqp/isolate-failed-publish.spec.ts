import { expect, it } from 'vitest';
import { PublishBuffer } from '../../../src/transport/publish-buffer.js';
import { isolateFailedPublish } from '../../../src/amqp/publish/isolate-failed-publish.js';
import { ConfirmTracker } from '../../../src/amqp/publish/confirm-tracker.js';
import { VirtualClock } from '../../../src/testing/virtual-clock.js';

const backlog = new PublishBuffer(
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
  return backlog.add({ message, bytes: 0 }, { timeout: 1000 });
}

/** The broker closes the connection with an internal error, while these are unconfirmed. */
function crashOver(publishes: ReturnType<typeof publishTo>[], version = '4.2.5') {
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

it('gives up a message over which the broker keeps failing, once it has gone alone', async () => {
  const [poison, neighbour] = [publishTo('poison'), publishTo('orders')];

  crashOver([poison, neighbour]);
  crashOver([poison, neighbour]);
  expect([poison, neighbour]).toMatchObject(Array(2).fill({ settled: false, isIsolated: true }));
  crashOver([poison]);

  await expect(poison.outcome).rejects.toMatchObject({
    code: 'UNCONFIRMED',
    message: expect.stringContaining('INTERNAL_ERROR'),
  });
  expect(neighbour.settled).toBe(false);
});

it.each(['3.10.8', '3.11.3'])(
  'gives up direct replies to %s at once, and does not suspect their neighbours',
  async (version) => {
    const [reply, neighbour] = [publishTo('amq.rabbitmq.reply-to.caller'), publishTo('orders')];

    crashOver([neighbour, reply], version);

    await expect(reply.outcome).rejects.toMatchObject({ code: 'UNCONFIRMED' });
    expect(neighbour).toMatchObject({ settled: false, channelFailures: 0 });
  },
);

it.each(['3.10.12', '3.11.4', '4.2.5'])('sends a direct reply to %s again', (version) => {
  const reply = publishTo('amq.rabbitmq.reply-to.caller');

  crashOver([reply], version);

  expect(reply.settled).toBe(false);
});
