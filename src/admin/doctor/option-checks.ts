import ms from 'ms';
import { quote } from '../../message/message.js';
import { queueOfPartition } from '../../topology/partition-names.js';
import { isForwardingQueue } from '../../topology/partitions.js';
import type { QueuePlan } from '../../topology/plan.js';
import { isOlderThan } from './broker-checks.js';
import type { CheckContext } from './check-context.js';
import { type CheckResult, finding, formatNames, note } from './check-result.js';

const DEFAULT_CONSUMER_TIMEOUT = 30 * 60_000;

type RiskyOption = readonly [option: string, isSet: (queue: QueuePlan) => boolean, effect: string];

const RISKY_OPTIONS: readonly RiskyOption[] = [
  ['ack: none', ({ consume }) => consume.ack === 'none', 'delivered messages are lost if the app crashes'],
  ['parkIn: false', (queue) => queue.parkIn === undefined, 'failed messages are rejected instead of parked'],
  ['perInstance', (queue) => queue.perInstance, 'the queue is temporary, and failed messages are dropped'],
  ['exclusive', (queue) => queue.exclusive && !queue.perInstance, 'the queue is deleted on disconnect'],
  ['autoDelete', (queue) => queue.autoDelete && !queue.exclusive, 'the queue is deleted once consumers stop'],
  ['durable: false', (queue) => !queue.durable && !queue.exclusive, 'a broker restart loses the messages'],
  ['expires', (queue) => queue.expires !== undefined, 'an unused queue is deleted with its messages'],
  ['messageTtl', (queue) => queue.messageTtl !== undefined, 'older messages are dropped or dead-lettered'],
  ['maxAge', (queue) => queue.maxAge !== undefined, 'older messages are dropped'],
  [
    'maxLength or maxLengthBytes',
    (queue) => (queue.maxLength ?? queue.maxLengthBytes) !== undefined,
    'a full queue drops, dead-letters or refuses messages',
  ],
  [
    'deadLetter: false',
    (queue) => queue.type === 'quorum' && queue.deadLetter === false,
    'the broker drops a message at its delivery limit',
  ],
  [
    'type: stream',
    (queue) => queue.type === 'stream',
    'a restarted app reads from the configured offset, not from where it stopped, so a message that crashed it can be delivered again',
  ],
];

/** Adds a note for each configured option that weakens the delivery guarantees. */
export function checkRiskyOptions({ plan }: CheckContext): CheckResult[] {
  const results = RISKY_OPTIONS.flatMap(([option, isSet, effect]) => {
    const queues = [...plan.queues.values()].filter(isSet);
    if (queues.length === 0) return [];
    return [note('option', `With ${option} on ${formatNames('queue', queues)}, ${effect}.`)];
  });
  const transient = [...plan.exchanges.values()].filter(({ durable }) => !durable);
  if (transient.length > 0) {
    const effect = 'a restart of the broker can remove the bindings';
    results.push(note('option', `With durable: false on ${formatNames('exchange', transient)}, ${effect}.`));
  }
  if (plan.settings.connection.heartbeat === 0) {
    const effect = 'only TCP keep-alive notices a dead connection, which can take minutes';
    results.push(note('heartbeat', `With heartbeat: 0, ${effect}.`, 'Remove connection.heartbeat.'));
  }
  return results;
}

/** Compares handler timeouts with the consumer timeout. The broker-wide value is unreadable, so assume its default. */
export function checkConsumerTimeouts({ plan, queues, matcher, server }: CheckContext): CheckResult[] {
  const results = queues.flatMap((queue) => {
    const consume = plan.routing.queues.get(queueOfPartition(queue.name))?.consume;
    if (!consume || consume.ack === 'none' || isForwardingQueue(queue)) return [];
    const { value, policy } = matcher.effectiveSetting(queue, 'consumer-timeout');
    const own = typeof value === 'number' && !isOlderThan(server, '3.12') ? value : undefined;
    if (consume.timeout < (own ?? DEFAULT_CONSUMER_TIMEOUT)) return [];
    const conflict = (limit: number): string =>
      `A handler of queue ${quote(queueOfPartition(queue.name))} may run for ${ms(consume.timeout)}, but the broker times out its delivery after ${ms(limit)}`;
    if (own === undefined) {
      const message = `${conflict(DEFAULT_CONSUMER_TIMEOUT)}, unless its consumer_timeout was raised.`;
      return [
        note('consumer-timeout', message, 'Lower timeout, or raise consumer_timeout in rabbitmq.conf.'),
      ];
    }
    const source = policy ? `consumer-timeout in policy ${quote(policy.name)}` : 'x-consumer-timeout';
    const message = `${conflict(own)}, and redelivers the message.`;
    return [finding('consumer-timeout', message, `Lower timeout, or raise ${source}.`)];
  });
  // The partitions of a queue give the same result.
  return [...new Map(results.map((result) => [result.message, result])).values()];
}

export function checkPartitions({ plan, server }: CheckContext): CheckResult[] {
  const queues = [...plan.queues.values()].filter(({ partitions }) => partitions);
  if (queues.length === 0 || !isOlderThan(server, '4.0')) return [];
  const message = `RabbitMQ 3 cannot hand a partition over by priority. Order and failover hold for ${formatNames('queue', queues)}, but the instance that subscribed first handles all partitions.`;
  return [note('option', message, 'Upgrade to RabbitMQ 4 to spread them.')];
}
