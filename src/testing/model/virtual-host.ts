import { BUILT_IN_EXCHANGES } from '../../config/exchange-resolver.js';
import { DIRECT_REPLY_TO, type Message, type OutgoingMessage, quote } from '../../message/message.js';
import type {
  BindingDeclaration,
  Declaration,
  ExchangeDeclaration,
  OptionalSteps,
  QueueDeclaration,
  Target,
} from '../../topology/declaration.js';
import type { Clock } from '../../util/clock.js';
import { ChannelError, inVhost, notModelled } from './channel-error.js';
import { ClassicOrQuorumQueue } from './classic-or-quorum-queue.js';
import { checkEquivalent, checkNew } from './declaration-rules.js';
import { Exchange } from './exchange.js';
import type { Queue, QueueHost } from './queue.js';
import { type StoredMessage, toReceivedMessage, toStoredMessage } from './stored-message.js';
import { Stream } from './stream.js';

/** RabbitMQ 4's default `max_message_size`. */
const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

/** The prefix of RabbitMQ's built-in log, trace and event exchanges, which `MemoryBroker` does not simulate. */
const SYSTEM_EXCHANGE_PREFIX = 'amq.rabbitmq.';

export type PublishResponse = 'confirmed' | 'returned' | 'nacked';

/** Holds the in-memory broker's exchanges and queues. It throws a `ChannelError` where RabbitMQ would close the channel. */
export class VirtualHost implements QueueHost {
  readonly queues = new Map<string, Queue>();
  /** The callbacks that receive RPC replies, by their direct reply-to address. */
  readonly requesters = new Map<string, (reply: Message) => void>();
  readonly exchanges = new Map<string, Exchange>();
  onDiscard: QueueHost['onDiscard'];
  private replyAddresses = 0;

  constructor(
    readonly clock: Clock,
    readonly defer: (task: () => void) => void,
  ) {
    const flags = { durable: true, autoDelete: false, internal: false, arguments: {} };
    const builtIn = [...BUILT_IN_EXCHANGES].filter(([name]) => !name.startsWith(SYSTEM_EXCHANGE_PREFIX));
    for (const [name, type] of [['', 'direct'] as const, ...builtIn])
      this.exchanges.set(name, new Exchange({ kind: 'exchange', name, type, ...flags }));
  }

  declare(step: Exclude<Declaration, OptionalSteps>, connection: object): void {
    if (step.kind === 'exchange') this.declareExchange(step);
    else if (step.kind === 'queue') this.declareQueue(step, connection);
    else if (step.kind === 'binding') this.bind(step, connection);
    else if (step.target.kind === 'queue') this.queue(step.target.name, connection).resetExpiry();
    else this.exchange(step.target.name);
  }

  queue(name: string, connection: object): Queue {
    const queue = this.queues.get(name);
    if (!queue) throw notFound('queue', name);
    if (queue.owner && queue.owner !== connection) throw locked(name);
    return queue;
  }

  /** Returns the channel error that RabbitMQ would raise for this publish before routing it, if any. */
  channelErrorFor({ exchange, content }: OutgoingMessage): ChannelError | undefined {
    if (content.length > MAX_MESSAGE_BYTES) {
      const text = `message size ${content.length} is larger than configured max size ${MAX_MESSAGE_BYTES}`;
      return new ChannelError('PRECONDITION_FAILED', text);
    }
    const declared = this.exchanges.get(exchange)?.declared;
    if (!declared) return notFound('exchange', exchange);
    if (!declared.internal) return undefined;
    return new ChannelError('ACCESS_REFUSED', `cannot publish to internal ${inVhost('exchange', exchange)}`);
  }

  /** Routes and enqueues a message. As in RabbitMQ, queues that accept it keep it even if another queue rejects it. */
  publish(message: OutgoingMessage): PublishResponse {
    const stored = toStoredMessage(message);
    const requester = message.exchange === '' && this.requesters.get(message.routingKey);
    if (requester) this.defer(() => requester(toReceivedMessage(stored)));
    const taken = this.route(stored).map((queue) => queue.enqueue(stored));
    if (taken.length === 0 && !requester) return message.mandatory ? 'returned' : 'confirmed';
    return taken.includes(false) ? 'nacked' : 'confirmed';
  }

  /** Registers an RPC client, and returns the direct reply-to address whose messages are passed to `onReply`. */
  listenForReplies(onReply: (reply: Message) => void): string {
    const address = `${DIRECT_REPLY_TO}.${this.replyAddresses++}`;
    this.requesters.set(address, onReply);
    return address;
  }

  /** Finds a message's destination queues. Each queue gets one copy, however many bindings lead to it. */
  route(stored: StoredMessage): Queue[] {
    const reached = new Set<Queue>();
    const passed = new Set([stored.exchange]);
    for (const exchange of passed) {
      for (const { kind, name } of this.exchanges.get(exchange)?.route(stored) ?? []) {
        if (kind === 'exchange') passed.add(name);
        else if (this.queues.has(name)) reached.add(this.queues.get(name)!);
      }
    }
    return [...reached];
  }

  delete(queue: Queue): void {
    this.queues.delete(queue.declared.name);
    queue.destroy();
    this.unbind(queue.declared);
  }

  deleteExchange(name: string): void {
    if (this.exchanges.delete(name)) this.unbind({ kind: 'exchange', name });
  }

  removeBinding(binding: BindingDeclaration): void {
    const source = this.exchanges.get(binding.source);
    if (source?.unbind(binding) && source.declared.autoDelete) this.deleteExchange(binding.source);
  }

  deleteExclusiveQueues(connection: object): void {
    for (const queue of this.queues.values()) if (queue.owner === connection) this.delete(queue);
  }

  private declareExchange(wanted: ExchangeDeclaration): void {
    const current = this.exchanges.get(wanted.name);
    if (current) return checkEquivalent(wanted, current.declared);
    checkNew(wanted);
    this.exchanges.set(wanted.name, new Exchange(wanted));
  }

  private declareQueue(wanted: QueueDeclaration, connection: object): void {
    if (!this.queues.has(wanted.name)) {
      checkNew(wanted);
      const Type = wanted.arguments['x-queue-type'] === 'stream' ? Stream : ClassicOrQuorumQueue;
      this.queues.set(wanted.name, new Type(wanted, wanted.exclusive ? connection : undefined, this));
    }
    const queue = this.queue(wanted.name, connection);
    if (queue.declared.exclusive !== wanted.exclusive) throw locked(wanted.name);
    checkEquivalent(wanted, queue.declared);
    queue.resetExpiry();
  }

  private bind(binding: BindingDeclaration, connection: object): void {
    if (binding.source === '')
      throw new ChannelError('ACCESS_REFUSED', 'operation not permitted on the default exchange');
    const source = this.exchange(binding.source);
    this.find(binding.destination, connection);
    source.bind(binding);
  }

  private unbind(destination: Target): void {
    for (const [name, exchange] of this.exchanges)
      if (exchange.unbind(destination) && exchange.declared.autoDelete) this.deleteExchange(name);
  }

  private find({ kind, name }: Target, connection: object): Exchange | Queue {
    return kind === 'queue' ? this.queue(name, connection) : this.exchange(name);
  }

  private exchange(name: string): Exchange {
    const exchange = this.exchanges.get(name);
    if (name.startsWith(SYSTEM_EXCHANGE_PREFIX)) throw notModelled(`the exchange ${quote(name)}`);
    if (!exchange) throw notFound('exchange', name);
    return exchange;
  }
}

function notFound(kind: string, name: string): ChannelError {
  return new ChannelError('NOT_FOUND', `no ${inVhost(kind, name)}`);
}

function locked(queue: string): ChannelError {
  return new ChannelError(
    'RESOURCE_LOCKED',
    `cannot obtain exclusive access to locked ${inVhost('queue', queue)}`,
  );
}
