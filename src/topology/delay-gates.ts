import { createHash } from 'node:crypto';
import type { QueueSettings } from '../config/settings.js';
import type { MessageHeaders, OutgoingMessage } from '../message/message.js';
import type { Target } from './declaration.js';
import type { RoutingGraph } from './routing-graph.js';
import { queueArguments } from './queue-arguments.js';
import { traceRoute } from './trace-route.js';

/**
 * A gate is the last queue of the delay ladder before a target queue or exchange. RabbitMQ stops dead-lettering from a
 * queue whose messages cannot be delivered, so separate gates keep one blocked target from holding up the others.
 */
export interface Gate {
  /**
   * Every target has a `main` gate. An exchange also has a `limited` gate for each bound queue that rejects messages
   * when full, and an `unmatched` gate for messages that match no configured binding.
   */
  readonly kind: 'main' | 'limited' | 'unmatched';
  readonly target: Target;
  /** The value of the target header that routes a message to this gate, such as `queue.orders`. */
  readonly label: string;
}

export function mainGate(target: Target): Gate {
  return { kind: 'main', target, label: `${target.kind}.${target.name}` };
}

function limitedGate(target: Target, queue: string): Gate {
  return { kind: 'limited', target, label: `limited-${sha256(queue).slice(0, 8)}.${target.name}` };
}

function unmatchedGate(target: Target): Gate {
  return { kind: 'unmatched', target, label: `unmatched.${target.name}` };
}

export function targetOfLabel(label: string): Target {
  const kind = label.startsWith('queue.') ? 'queue' : 'exchange';
  return { kind, name: label.slice(label.indexOf('.') + 1) };
}

/** Lists every gate that a delayed message for this queue or exchange could pass through. */
export function gatesOf(routing: RoutingGraph, target: Target): Gate[] {
  if (target.kind === 'queue') return [mainGate(target)];
  const exchanges = new Set([target.name]);
  const queues = new Set<string>();
  for (const exchange of exchanges) {
    for (const { destination } of routing.bindingsFrom(exchange))
      (destination.kind === 'queue' ? queues : exchanges).add(destination.name);
    const alternate = routing.exchanges.get(exchange)?.alternateExchange;
    if (alternate !== undefined) exchanges.add(alternate);
  }
  const limited = [...queues].filter((queue) => rejectsWhenFull(routing.queues.get(queue)));
  return [mainGate(target), unmatchedGate(target), ...limited.map((queue) => limitedGate(target, queue))];
}

export function gateFor(routing: RoutingGraph, message: OutgoingMessage, target: Target): Gate {
  const { headers } = message.properties;
  // Messages with BCC use the main gate. The app consumes and republishes from the others, and never sees BCC.
  if (target.kind === 'queue' || headers.BCC !== undefined) return mainGate(target);
  const keys = [message.routingKey, ...(Array.isArray(headers.CC) ? headers.CC.map(String) : [])];
  const traced = { exchange: target.name, headers: asText(headers) };
  const queues = keys
    .flatMap((routingKey) => traceRoute(routing, { ...traced, routingKey }, { deadLetters: false }))
    .filter(({ kind }) => kind === 'queue');
  const limited = queues.find(({ name }) => rejectsWhenFull(routing.queues.get(name)));
  if (limited) return limitedGate(target, limited.name);
  return queues.length === 0 && message.mandatory ? unmatchedGate(target) : mainGate(target);
}

/** Whether a queue can reject messages. An explicit `overflow` is enough, since a policy may set the length limit. */
function rejectsWhenFull(queue: QueueSettings | undefined): boolean {
  if (!queue || queue.perInstance) return false;
  const args = queueArguments(queue, false);
  const isLimited = 'x-max-length' in args || 'x-max-length-bytes' in args;
  const overflow = isLimited ? args['x-overflow'] : (queue.arguments['x-overflow'] ?? queue.overflow);
  return typeof overflow === 'string' && overflow.startsWith('reject-publish');
}

function asText(headers: MessageHeaders): Map<string, string> {
  const toText = (value: unknown): string => (typeof value === 'object' ? '' : `${value as string}`);
  return new Map(Object.entries(headers).map(([name, value]) => [name, toText(value)]));
}

/** Longer gate labels are hashed: a quorum queue's name plus its vhost must fit an Erlang atom and a file name. */
const MAX_LABEL_BYTES = 120;

/** The name of a gate's queue, without the ladder's prefix. */
export function gateSuffix({ label }: Gate): string {
  return `gate.${Buffer.byteLength(label) <= MAX_LABEL_BYTES ? label : `sha256.${sha256(label)}`}`;
}

function sha256(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}
