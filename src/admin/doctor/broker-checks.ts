import { printable, quote } from '../../message/message.js';
import { MAX_HEADER_BYTES } from '../../message/outgoing-checks.js';
import type { ServerInfo } from '../../transport/inspector.js';
import { queueTypeOf } from '../vhost-inventory.js';
import type { AppQueue } from './app-queues.js';
import type { CheckContext } from './check-context.js';
import {
  type CheckResult,
  finding,
  formatNames,
  note,
  ok,
  PASS_MANAGEMENT_URL,
  unchecked,
} from './check-result.js';

/** RabbitMQ's `max_message_size` cannot exceed 512 MiB, so there is no need to test with a larger message. */
const MAX_MESSAGE_BYTES = 512 * 1024 * 1024;

export function isRabbitMq({ product }: ServerInfo): boolean {
  return product === 'RabbitMQ';
}

export function checkProduct({ server, queues }: CheckContext): CheckResult[] {
  const name = printable(`${server.product} ${server.version}`);
  if (!isRabbitMq(server)) {
    const message = `The broker is ${name}. The delivery guarantees are only tested on RabbitMQ. LavinMQ, for example, rejects the bindings that delays and retries need.`;
    return [note('product', message)];
  }
  const classic = durableClassicQueues(queues);
  const crashRisk = `${name} can lose a durable queue and its messages if it crashes just after creating the queue. This affects ${formatNames('queue', classic)}.`;
  return [
    ok('product', `The broker is ${name}.`),
    ...(isOlderThan(server, '3.11') && classic.length > 0
      ? [note('product', crashRisk, 'Run "warren apply" before the apps start, or upgrade RabbitMQ.')]
      : []),
    note(
      'dead-letter-retry',
      'A delayed message or retry can be 3 to 6 minutes late if it becomes due while the broker is starting or failing over, or while its target queue is full.',
      'To shorten that, lower dead_letter_worker_publisher_confirm_timeout in advanced.config.',
    ),
  ];
}

/** `usesKhepri` is undefined if the management API was not available or did not report the metadata store. */
export function checkMetadataStore({ server, appPlan }: CheckContext, usesKhepri?: boolean): CheckResult[] {
  if (usesKhepri || !isRabbitMq(server) || !isOlderThan(server, '4.3')) return [];
  if (usesKhepri === undefined && !isOlderThan(server, '4.2')) {
    const question = 'Whether the broker still uses Mnesia, which is possible after an upgrade to 4.2.';
    return [unchecked('mnesia', question, PASS_MANAGEMENT_URL)];
  }
  const isCertain = usesKhepri === false || isOlderThan(server, '3.13');
  const cause = `The broker uses Mnesia${isCertain ? '' : ', unless khepri_db was enabled'}.`;
  const fix = 'On RabbitMQ 4, run "rabbitmqctl enable_feature_flag khepri_db".';
  const partial = `${cause} A delayed message for several queues can miss some of them if it becomes due while the broker is starting.`;
  const transient = `${cause} A restart removes two exchanges of the delay ladder, and apps with declare: false do not restore them.`;
  const restore = note('mnesia', transient, 'Run "warren apply" after each broker restart.');
  return [note('mnesia', partial, fix), ...(appPlan.settings.declare ? [] : [restore])];
}

/** `isCluster` is undefined if neither the configuration nor the management API shows whether there is a cluster. */
export function checkClassicQueues({ queues }: CheckContext, isCluster: boolean | undefined): CheckResult[] {
  const classic = durableClassicQueues(queues);
  if (classic.length === 0 || isCluster === false) return [];
  const risk = `A classic queue is unavailable while its node is down, and is lost if that node's disk fails. This affects ${formatNames('queue', classic)}.`;
  const fix = 'Set type: quorum, and run "warren migrate".';
  if (isCluster) return [note('classic-queue', `The broker is a cluster. ${risk}`, fix)];
  const hint = 'Pass --management-url, for a user with the tag monitoring.';
  return [unchecked('classic-queue', `Whether the broker is a cluster. ${risk}`, hint)];
}

export function alarmFinding(reason: string): CheckResult {
  const message = `The broker blocks publishers: ${quote(reason)}. Publishing will time out.`;
  return finding('alarm', message, 'Free memory or disk space on its nodes, or consume the queued messages.');
}

export async function checkMessageSize({ plan, inspector }: CheckContext): Promise<CheckResult> {
  const { messageBytes } = plan.settings.limits;
  const limit = await inspector.sizeLimitBelow(Math.min(messageBytes, MAX_MESSAGE_BYTES + 1));
  if (limit === undefined)
    return ok('message-size', `The broker accepts a body of limits.messageBytes (${messageBytes}).`);
  return finding(
    'message-size',
    `The broker's max_message_size is ${limit} bytes, but limits.messageBytes allows ${messageBytes}. The broker rejects messages between those sizes.`,
    `Set limits.messageBytes to ${limit}, or raise max_message_size in rabbitmq.conf.`,
  );
}

/** A message body can span many AMQP frames, but its headers must fit into one, so a small `frame_max` limits them. */
export function checkFrameSize({ server: { frameBytes } }: CheckContext): CheckResult[] {
  if (frameBytes > MAX_HEADER_BYTES) return [];
  const message = `The frame_max is ${frameBytes} bytes. Messages with larger headers are rejected, and retried or parked messages lose the headers that do not fit.`;
  return [
    note(
      'frame-max',
      message,
      'Raise frame_max in rabbitmq.conf, and connection.frameMax if it is set, to the default of 131072.',
    ),
  ];
}

function durableClassicQueues(queues: readonly AppQueue[]): AppQueue[] {
  return queues.filter((queue) => queue.durable && !queue.exclusive && queueTypeOf(queue) === 'classic');
}

export function isOlderThan({ version }: ServerInfo, release: string): boolean {
  return version.localeCompare(release, 'en', { numeric: true }) < 0;
}
