import { randomBytes } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { AmqpTransport } from '../../src/amqp/amqp-transport.js';
import { systemClock } from '../../src/util/clock.js';
import { api } from '../support/test-vhost.js';
import { brokerUrl, observe, startProxy } from '../support/index.js';
import type { Discard, WithBroker } from './broker.js';

/**
 * Creates a vhost for the running test. Runs may overlap: each has its own names and proxy, and all share one delay
 * ladder.
 */
export async function onRabbitMq(): Promise<WithBroker> {
  const vhost = `generated-${randomBytes(5).toString('hex')}`;
  await api('PUT', `vhosts/${vhost}`, {});
  onTestFinished(() => api('DELETE', `vhosts/${vhost}`));
  const url = new URL(`/${vhost}`, brokerUrl).href;
  const discards = await watchDiscards(url, vhost);
  let runs = 0;

  return async (work) => {
    const name = `p${++runs}`;
    const proxy = await startProxy(url);
    let healing: NodeJS.Timeout | undefined;
    return work({
      name,
      url: proxy.url,
      clock: systemClock,
      settleTimeout: 20_000,
      discards,
      connect: (options) => new AmqpTransport(options),
      cut(downtime) {
        proxy.refuse();
        proxy.cut();
        clearTimeout(healing);
        healing = setTimeout(proxy.heal, downtime);
      },
      inTransit: () => inTransit(vhost, name),
    });
  };
}

/**
 * To observe dropped messages, a policy adds a dead-letter exchange, unknown to the app, to each queue that has
 * none.
 */
async function watchDiscards(url: string, vhost: string) {
  const discards: Discard[] = [];
  const channel = await (await observe(url)).channel();
  const { queue } = await channel.assertQueue('', { exclusive: true });
  await channel.bindQueue(queue, 'amq.fanout', '');
  await channel.consume(
    queue,
    (message) => {
      const { messageId, headers } = message!.properties;
      discards.push({ ...headers!['x-death']![0]!, id: messageId });
    },
    { noAck: true },
  );
  await api('PUT', `policies/${vhost}/discards`, {
    pattern: String.raw`^p\d+\.q\d(\.warren-partition\..*)?$`,
    'apply-to': 'queues',
    definition: { 'dead-letter-exchange': 'amq.fanout' },
  });
  return discards;
}

/**
 * Counts the messages in wait queues, and the dead letters that a gate queue or a queue of this run has not
 * delivered yet.
 */
async function inTransit(vhost: string, run: string) {
  const ours = new RegExp(String.raw`(^|\.)${run}(\.|$)`);
  let count = 0;
  for (const { name, messages = 0, messages_dlx: held = 0 } of await api('GET', `queues/${vhost}`)) {
    if (name.includes('.delay.v1.wait.')) count += messages;
    else if (ours.test(name)) count += name.includes('.delay.v1.') ? messages : held;
  }
  return count;
}
