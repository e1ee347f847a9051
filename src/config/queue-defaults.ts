import { FLOW_CONTROL_KEYS, unsupportedSettings, deadLetterStrategyOf } from './queue-validation.js';
import { declarationKeys, type QueueInput } from './schema.js';
import type { QueueType } from './settings.js';

/** The queue's own type if set, else the only type that supports its options, and otherwise the inherited type. */
export function resolveQueueType(own: QueueInput, inherited: QueueType = 'classic'): QueueType {
  if (own.partitions) return own.type ?? 'quorum';
  const classicOnly =
    own.perInstance || own.exclusive || own.autoDelete || own.maxPriority || own.durable === false;
  return own.type ?? (classicOnly ? 'classic' : inherited);
}

/** A parking queue inherits only consumer settings, because an inherited TTL or length limit would drop messages. */
export function parkingQueueDefaults(defaults: QueueInput): QueueInput {
  return Object.fromEntries(
    Object.entries(defaults).filter(([key]) => key !== 'parkIn' && !Object.hasOwn(declarationKeys, key)),
  );
}

/** Fills a queue's settings from `defaults`, skipping those that its type rejects or its own settings contradict. */
export function applyDefaults(own: QueueInput, defaults: QueueInput, type: QueueType): QueueInput {
  const inherited: QueueInput = { ...defaults, arguments: { ...defaults.arguments } };
  const dropStrategy = (): void => {
    if (inherited.deadLetter) inherited.deadLetter = { ...inherited.deadLetter, strategy: undefined };
  };
  for (const { path } of unsupportedSettings(defaults, type)) {
    const [key, inner] = path;
    if (inner === undefined) delete inherited[key];
    else if (key === 'arguments') delete inherited.arguments?.[inner];
    else dropStrategy();
  }

  if (own.partitions) {
    inherited.singleActiveConsumer = true;
    delete inherited.expires;
    if (inherited.ack === 'none') delete inherited.ack;
  }
  if (own.overflow === 'drop-head') dropStrategy();
  if (deadLetterStrategyOf(own) === 'at-least-once') delete inherited.overflow;
  if (FLOW_CONTROL_KEYS.some((key) => own[key]) && inherited.ack === 'none') delete inherited.ack;
  if ((own.ack ?? inherited.ack) === 'none') for (const key of FLOW_CONTROL_KEYS) delete inherited[key];
  if (inherited.concurrency && own.prefetch)
    inherited.concurrency = Math.min(inherited.concurrency, own.prefetch);
  if (own.durable || own.exclusive === false || own.declare === false) delete inherited.perInstance;
  return { ...inherited, ...own, arguments: { ...inherited.arguments, ...own.arguments } };
}
