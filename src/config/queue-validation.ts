import type { ReportProblem } from './problems.js';
import { ARGUMENT_TYPES } from './raw-queue-arguments.js';
import type { QueueInput } from './schema.js';
import type { QueueType } from './settings.js';

export const FLOW_CONTROL_KEYS = ['prefetch', 'concurrency', 'rateLimit', 'breaker'] as const;

type KeyPath = readonly [keyof QueueInput] | readonly [keyof QueueInput, string];

/** A queue setting that the queue's type does not support. `types` lists the types that do. */
export interface UnsupportedSetting {
  readonly path: KeyPath;
  readonly what: string;
  readonly types: readonly QueueType[];
}

const NOT_STREAMS = ['classic', 'quorum'] as const;

/** Lists the settings that RabbitMQ would reject, or silently ignore, on a queue of this type. */
export function unsupportedSettings(queue: QueueInput, type: QueueType): UnsupportedSetting[] {
  const found: UnsupportedSetting[] = [];
  const only = (types: readonly QueueType[], applies: unknown, path: KeyPath, what?: string): void => {
    if (applies && !types.includes(type)) found.push({ path, types, what: what ?? path[1] ?? path[0] });
  };
  const has = (key: keyof QueueInput): boolean => queue[key] !== undefined;

  only(['classic'], queue.durable === false, ['durable'], 'durable: false');
  for (const key of ['exclusive', 'autoDelete', 'perInstance', 'maxPriority'] as const) {
    only(['classic'], queue[key], [key]);
  }
  for (const key of ['messageTtl', 'expires', 'maxLength', 'overflow'] as const)
    only(NOT_STREAMS, has(key), [key]);
  for (const key of ['singleActiveConsumer', 'deadLetter'] as const) only(NOT_STREAMS, queue[key], [key]);
  only(NOT_STREAMS, queue.ack === 'none', ['ack'], 'ack: none');
  for (const key of ['deliveryLimit', 'partitions'] as const) only(['quorum'], has(key), [key]);
  for (const key of ['maxAge', 'offset'] as const) only(['stream'], has(key), [key]);
  if (type !== 'stream') {
    only(['classic'], queue.overflow === 'reject-publish-dlx', ['overflow'], 'reject-publish-dlx');
    const strategy = deadLetterStrategyOf(queue);
    only(['quorum'], strategy === 'at-least-once', ['deadLetter', 'strategy'], strategy);
  }
  for (const [argument, owner] of ARGUMENT_TYPES) {
    only([owner], queue.arguments?.[argument] !== undefined, ['arguments', argument]);
  }
  return found;
}

export function deadLetterStrategyOf({ deadLetter }: QueueInput): string | undefined {
  return deadLetter ? deadLetter.strategy : undefined;
}

export function checkQueueType(queue: QueueInput, type: QueueType, report: ReportProblem): void {
  for (const { path, what, types } of unsupportedSettings(queue, type)) {
    const advice = `remove it, or set type: ${types.join(' or ')}`;
    report(path, `a ${type} queue does not support ${what}; ${advice}`);
  }
}

/** Reports queue settings that contradict each other on any queue type. */
export function checkConsistency(queue: QueueInput, report: ReportProblem): void {
  if (deadLetterStrategyOf(queue) === 'at-least-once' && queue.overflow === 'drop-head') {
    report(['overflow'], 'with drop-head the broker ignores at-least-once; remove one of them');
  }
  if (queue.perInstance) {
    if (queue.durable) report(['durable'], 'a perInstance queue cannot be durable; remove this key');
    if (queue.exclusive === false)
      report(['exclusive'], 'a perInstance queue is always exclusive; remove this key');
    if (queue.declare === false)
      report(['declare'], 'a perInstance queue must be declared by its app; remove this key');
    if (queue.parkIn) report(['parkIn'], 'a perInstance queue drops failed messages; remove this key');
  }
  if (queue.retry && queue.retry.delays) {
    const { attempts, initial, multiplier, max } = queue.retry;
    for (const [key, value] of Object.entries({ attempts, initial, multiplier, max })) {
      if (value !== undefined) report(['retry', key], 'conflicts with delays; use only one form of retry');
    }
  }
}

/** A partition's name, with its suffix and the vhost, must fit in an Erlang atom and in a file name. */
const MAX_PARTITIONED_NAME_BYTES = 150;

export function checkPartitions(
  queue: QueueInput,
  { name, isParking }: { readonly name: string; readonly isParking: boolean },
  report: ReportProblem,
): void {
  if (queue.partitions === undefined) return;
  if (queue.singleActiveConsumer === false)
    report(['singleActiveConsumer'], 'each partition has a single active consumer; remove this key');
  if (queue.ack === 'none') report(['ack'], 'partitions cannot keep order with ack: none; use ack: auto');
  if (queue.expires !== undefined)
    report(['expires'], 'partitions would expire one by one; remove this key, or use messageTtl');
  if (isParking) report(['partitions'], 'a parking queue cannot have partitions; remove this key');
  if (Buffer.byteLength(name) > MAX_PARTITIONED_NAME_BYTES)
    report(
      ['partitions'],
      `the queue's name is too long for partitions; shorten it to ${MAX_PARTITIONED_NAME_BYTES} bytes`,
    );
}

export function checkFlowControl(queue: QueueInput, report: ReportProblem): void {
  for (const key of queue.ack === 'none' ? FLOW_CONTROL_KEYS : []) {
    if (queue[key])
      report([key], 'flow control has no effect with ack: none; remove this key, or use ack: auto');
  }
}
