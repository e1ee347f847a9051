import { FLOW_CONTROL_KEYS, unsupportedSettings, deadLetterStrategyOf } from './queue-validation.js';
import { declarationKeys, type QueueInput } from './schema.js';
import type { QueueType } from './settings.js';

/** Its own type; else `inherited`, unless it states something that only a classic queue can be. */
export function resolveQueueType(own: QueueInput, inherited: QueueType = 'classic'): QueueType {
  const classicOnly =
    own.perInstance || own.exclusive || own.autoDelete || own.maxPriority || own.durable === false;
  return own.type ?? (classicOnly ? 'classic' : inherited);
}

/** A parking queue must keep what it is given, so it inherits only how it is consumed. */
export function parkingQueueDefaults(defaults: QueueInput): QueueInput {
  return Object.fromEntries(
    Object.entries(defaults).filter(([key]) => key !== 'parkIn' && !Object.hasOwn(declarationKeys, key)),
  );
}

/** The queue's own settings, over those of `defaults` that fit its type and contradict none of them. */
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

  if (own.overflow === 'drop-head') dropStrategy();
  if (deadLetterStrategyOf(own) === 'at-least-once') delete inherited.overflow;
  if (FLOW_CONTROL_KEYS.some((key) => own[key]) && inherited.ack === 'none') delete inherited.ack;
  if ((own.ack ?? inherited.ack) === 'none') for (const key of FLOW_CONTROL_KEYS) delete inherited[key];
  if (inherited.concurrency && own.prefetch)
    inherited.concurrency = Math.min(inherited.concurrency, own.prefetch);
  if (own.durable || own.exclusive === false || own.declare === false) delete inherited.perInstance;
  return { ...inherited, ...own, arguments: { ...inherited.arguments, ...own.arguments } };
}
