import type { StandardSchemaV1 } from '@standard-schema/spec';
import { payloadSchemaOf } from '../../message/contract.js';
import { DURATION_HINT, parseDuration } from '../../util/duration.js';
import { RabbitError } from '../../util/errors.js';
import { isShortString } from '../../message/header-table.js';
import { quote } from '../../message/message.js';
import { isSchema } from '../../message/schema-validation.js';
import type { QueuePlan } from '../../topology/plan.js';
import { matchesTopic, wordsOf } from '../../topology/topic-pattern.js';
import type { Handler } from './handler.js';

/** A handler with its options, validated against its queue's settings. */
export interface HandlerRoute {
  readonly handler: Handler;
  readonly manualAck: boolean;
  readonly schema?: StandardSchemaV1;
  readonly batch?: { readonly size: number; readonly wait: number };
}

interface Entry {
  readonly pattern: string;
  readonly words: readonly string[];
  readonly route: HandlerRoute;
}

/** Picks the handler for a routing key among the handlers of one queue. */
export class HandlerRouter {
  private readonly byPattern = new Map<string, Entry>();
  /** The routing key patterns that contain wildcards, most specific first. */
  private wildcards: Entry[] = [];
  private readonly byType = new Map<string, HandlerRoute>();
  private readonly all = new Set<Handler>();

  constructor(private readonly queue: QueuePlan) {}

  get handlers(): ReadonlySet<Handler> {
    return this.all;
  }

  /** Lists each handler's route with its routing key patterns. */
  list(): Map<HandlerRoute, string[]> {
    const patterns = new Map<HandlerRoute, string[]>();
    for (const { route, pattern } of this.byPattern.values()) {
      patterns.set(route, [...(patterns.get(route) ?? []), pattern]);
    }
    return patterns;
  }

  /** Throws `INVALID_CONFIG` if the handler's options are invalid, or another handler has the same pattern. */
  add(handler: Handler, routingKey = handler.options.routingKey): void {
    if (handler.messageType !== undefined) {
      this.byType.set(handler.messageType, { handler, manualAck: false, schema: handler.options.schema });
      return void this.all.add(handler);
    }
    const patterns = new Set([routingKey ?? '#'].flat());
    const problem = this.problemWith(handler, [...patterns]);
    if (problem) throw invalidHandler(handler, this.queue, problem);

    const { ack = this.queue.consume.ack, batch, message, schema } = handler.options;
    const route: HandlerRoute = {
      handler,
      manualAck: (handler.responder ? handler.options.ack : ack) === 'manual',
      schema: message ? payloadSchemaOf(message) : schema,
      batch: batch && { size: batch.size, wait: parseDuration(batch.wait)! },
    };
    for (const pattern of patterns) {
      const entry = { pattern, words: wordsOf(pattern), route };
      this.byPattern.set(pattern, entry);
      if (entry.words.some((word) => word === '*' || word === '#')) this.wildcards.push(entry);
    }
    this.wildcards.sort(bySpecificity);
    this.all.add(handler);
  }

  /** Takes over the handlers of the router that this one replaces. */
  copyFrom(other: HandlerRouter): void {
    for (const [pattern, entry] of other.byPattern) this.byPattern.set(pattern, entry);
    for (const [type, route] of other.byType) this.byType.set(type, route);
    for (const handler of other.all) this.all.add(handler);
    this.wildcards = [...other.wildcards];
  }

  remove(handler: Handler): void {
    this.all.delete(handler);
    if (handler.messageType !== undefined) this.byType.delete(handler.messageType);
    for (const { pattern, route } of this.byPattern.values()) {
      if (route.handler === handler) this.byPattern.delete(pattern);
    }
    this.wildcards = this.wildcards.filter(({ route }) => route.handler !== handler);
  }

  match(routingKey: string, type?: string): HandlerRoute | undefined {
    if (type !== undefined && this.byType.has(type)) return this.byType.get(type);
    if (this.byPattern.size === 1 && this.wildcards[0]?.pattern === '#') return this.wildcards[0].route;
    const exact = this.byPattern.get(routingKey);
    if (exact && !this.wildcards.includes(exact)) return exact.route;
    const key = wordsOf(routingKey);
    return this.wildcards.find(({ words }) => matchesTopic(words, key))?.route;
  }

  private problemWith({ options }: Handler, patterns: readonly string[]): string | undefined {
    const { ack, schema, orderBy, batch } = options;
    const { consume, type } = this.queue;
    if (patterns.length === 0 || !patterns.every(isShortString))
      return 'routingKey must be a pattern, or a list of them';
    for (const pattern of patterns) {
      const other = this.byPattern.get(pattern)?.route.handler.name;
      if (other)
        return `${other} already takes the routing key ${quote(pattern)}. Give each its own routingKey, or its own queue`;
    }
    if (ack !== undefined && ack !== 'auto' && ack !== 'manual')
      return "ack must be 'auto' or 'manual'; 'none' can be set only on the queue";
    if (schema !== undefined && !isSchema(schema)) return 'schema must be a Standard Schema';
    if (orderBy !== undefined && typeof orderBy !== 'function') return 'orderBy must be a function';
    if (consume.ack === 'none' && (ack ?? orderBy ?? batch))
      return 'the queue has ack: none, which rules out ack, orderBy and batch';
    if (!batch) return undefined;
    if (!Number.isInteger(batch.size) || batch.size < 1) return 'batch.size must be a whole number from 1';
    if (batch.size > consume.prefetch)
      return `a batch of ${batch.size} can never fill. Raise the queue's prefetch (${consume.prefetch})`;
    if (parseDuration(batch.wait) === undefined) return `batch.wait must be ${DURATION_HINT}`;
    if (type === 'stream' && !orderBy)
      return "a stream's messages run one at a time. To use batch, set orderBy: messages with different keys can share a batch";
    return undefined;
  }
}

export function invalidHandler({ name }: Handler, queue: QueuePlan, problem: string): RabbitError {
  return new RabbitError('INVALID_CONFIG', `${name} on queue ${quote(queue.key)}: ${problem}.`);
}

/** Sorts topic patterns word by word from the left: a literal word first, then `*`, the end of the pattern, and `#`. */
function bySpecificity(a: Entry, b: Entry): number {
  for (let at = 0; at < Math.max(a.words.length, b.words.length); at++) {
    const difference = rankOf(a.words[at]) - rankOf(b.words[at]);
    if (difference !== 0) return difference;
  }
  return a.pattern < b.pattern ? -1 : 1;
}

function rankOf(word: string | undefined): number {
  return ['*', undefined, '#'].indexOf(word);
}
