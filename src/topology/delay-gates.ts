import { createHash } from 'node:crypto';
import type { QueueSettings } from '../config/settings.js';
import type { MessageHeaders, OutgoingMessage } from '../message/message.js';
import type { Target } from './declaration.js';
import type { RoutingGraph } from './routing-graph.js';
import { queueArguments } from './queue-arguments.js';
import { traceRoute } from './trace-route.js';

/** The last queue of the delay ladder before a target. Messages that cannot be delivered hold up only their own gate. */
export interface Gate {
  /**
   * Each target has a `main` gate. An exchange also has a `limited` one for each of its queues that can refuse
   * messages, and an `unmatched` one for messages that no binding in the configuration takes.
   */
  readonly kind: 'main' | 'limited' | 'unmatched';
  readonly target: Target;
  /** The header value that selects it. The target's name follows the first dot. */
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
  return {
    kind: label.startsWith('queue.') ? 'queue' : 'exchange',
    name: label.slice(label.indexOf('.') + 1),
  };
}

/** Every gate that `gateFor` can choose for this target. */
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
  // The broker hides BCC from consumers, so an app that relays the other gates would lose those keys.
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

/** A stated `overflow` counts without a length, which a policy may set. One that the module adds does not. */
function rejectsWhenFull(queue: QueueSettings | undefined): boolean {
  if (!queue || queue.perInstance) return false;
  const args = queueArguments(queue, false);
  const isLimited = 'x-max-length' in args || 'x-max-length-bytes' in args;
  const overflow = isLimited ? args['x-overflow'] : (queue.arguments['x-overflow'] ?? queue.overflow);
  return typeof overflow === 'string' && overflow.startsWith('reject-publish');
}

function asText(headers: MessageHeaders): Map<string, string> {
  return new Map(
    Object.entries(headers).map(([name, value]) => [
      name,
      typeof value === 'object' ? '' : `${value as string}`,
    ]),
  );
}

/** A quorum queue's name, with its vhost, must also fit into an Erlang atom and a file name. */
const MAX_LABEL_BYTES = 120;

/** The name of a gate's queue, after the ladder's prefix. */
export function gateSuffix({ label }: Gate): string {
  return `gate.${Buffer.byteLength(label) <= MAX_LABEL_BYTES ? label : `sha256.${sha256(label)}`}`;
}

function sha256(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}
