import { isDeepStrictEqual } from 'node:util';
import { closestMatch } from '../config/problems.js';
import { type HandlerSummary, replySchemaOf } from '../message/contract.js';
import { RabbitError } from '../util/errors.js';
import { quote } from '../message/message.js';
import { ignore } from '../util/async.js';
import { ProgressTracker, withDeadlineSignal, withDeadline } from '../util/deadline.js';
import type { ConsumerStatus } from './consumer-events.js';
import type { ConsumerDependencies } from './consumer-dependencies.js';
import { contractRoutingKeys } from './handlers/contract-routing-keys.js';
import { configWarnings } from './handlers/config-warnings.js';
import type { Handler } from './handlers/handler.js';
import type { HandlerRoute } from './handlers/handler-router.js';
import { QueueConsumer } from './queue-consumer.js';

const HELD = 'it is held while the queue is migrated';

/** Starts, pauses and stops a connection's consumers, one per queue with a handler. Queues are named by config key. */
export class ConsumerRegistry {
  private readonly byQueue = new Map<string, QueueConsumer>();
  /** Paused consumers stay stopped until they are resumed, even if a handler is added to them. */
  private readonly paused = new Set<QueueConsumer>();
  /** The keys of the queues that a migration holds. A hold is independent of a pause. */
  private readonly held = new Set<string>();
  /** Consumers that finish their handlers before `renew` replaces them. */
  private readonly outdated = new WeakSet<QueueConsumer>();
  private phase: 'collecting' | 'started' | 'stopped' = 'collecting';

  constructor(private readonly deps: ConsumerDependencies) {}

  status(): ConsumerStatus[] {
    return this.withHandlers().map((consumer) =>
      this.held.has(consumer.queue.key) ? { ...consumer.status(), reason: HELD } : consumer.status(),
    );
  }

  /** Lists each queue with the names of its handlers, for the log. */
  describe(): string[] {
    return this.withHandlers().map(({ queue, router }) => {
      const names = new Set(Array.from(router.handlers, ({ name }) => name));
      return `${quote(queue.key)} (${[...names].join(', ')})`;
    });
  }

  handlerSummaries(): HandlerSummary[] {
    return this.withHandlers().flatMap(({ queue, router }) =>
      Array.from(router.list(), ([{ handler, schema }, routingKeys]) => ({
        name: handler.name,
        queue: queue.key,
        routingKeys,
        answers: handler.responder !== undefined,
        payload: schema,
        reply: replySchemaOf(handler.options.message),
      })),
    );
  }

  /** Finds the handler that would get a message with this routing key and type. `queueName` is a name on the broker. */
  routeFor(queueName: string, routingKey: string, type?: string): HandlerRoute | undefined {
    return this.withHandlers()
      .find(({ queue }) => queue.name === queueName)
      ?.router.match(routingKey, type);
  }

  /** Validates a handler and registers it for `start`. Throws `INVALID_CONFIG`. */
  register(queue: string, handler: Handler): QueueConsumer {
    const consumer = this.byQueue.get(queue) ?? this.create(queue, handler);
    consumer.router.add(handler, contractRoutingKeys(handler, consumer.queue, this.deps.plan()));
    this.byQueue.set(queue, consumer);
    for (const warning of configWarnings(consumer.queue, handler)) consumer.warn(warning);
    return consumer;
  }

  /** Adds a handler at run time and resolves to a function that removes it. If subscribing fails, it is not kept. */
  async add(queue: string, handler: Handler): Promise<() => Promise<void>> {
    if (this.phase === 'stopped')
      throw new RabbitError('CONNECTION_FAILED', 'Cannot subscribe: the app has shut down.');
    const consumer = this.register(queue, handler);
    const remove = (): Promise<void> => this.remove(queue, handler);
    await this.startConsumer(consumer).catch(async (error: unknown) => {
      await remove().catch(ignore);
      throw error;
    });
    return remove;
  }

  async start(): Promise<void> {
    if (this.phase !== 'collecting') return;
    this.phase = 'started';
    // Consumers subscribe one after another, so each one that starts extends the deadline of the others.
    const progress = new ProgressTracker(this.deps.transport.clock);
    const started = this.withHandlers().map((consumer) => this.startConsumer(consumer, true, progress));
    await Promise.all(started.map((each) => each.then(progress.record)));
  }

  async pause(queue: string): Promise<void> {
    const consumer = this.find(queue);
    if (consumer.queue.autoDelete) {
      throw new RabbitError(
        'INVALID_CONFIG',
        `Cannot pause queue ${quote(queue)}: it has autoDelete, so cancelling its consumer would delete it.`,
      );
    }
    this.paused.add(consumer);
    await this.withConnectTimeout(consumer, 'paused', () => consumer.stop('paused'));
  }

  async resume(queue: string): Promise<void> {
    const consumer = this.find(queue);
    this.paused.delete(consumer);
    await this.startConsumer(consumer);
  }

  /** Stops a queue's consumer until `release`. Resolves once it has no message left, however long its handlers take. */
  async hold(queue: string): Promise<void> {
    this.held.add(queue);
    const consumer = this.withHandlers().find((each) => each.queue.key === queue);
    if (!consumer) return;
    if (this.phase === 'started') await consumer.stop('paused');
    await consumer.drained(new AbortController().signal);
  }

  release(queue: string): void {
    if (this.held.delete(queue)) void this.renew(queue);
  }

  /** Replaces a consumer whose queue has other settings in the plan now, and starts it unless it is paused or held. */
  async renew(queue: string): Promise<void> {
    let consumer = this.byQueue.get(queue);
    if (!consumer || this.outdated.has(consumer) || this.phase === 'stopped') return;
    if (!isDeepStrictEqual(consumer.queue, this.deps.plan().queues.get(queue))) {
      const old = consumer;
      this.outdated.add(old);
      if (this.phase === 'started') {
        await old.stop(old.queue.autoDelete ? 'stopped' : 'paused');
        await old.drained(new AbortController().signal);
      }
      consumer = new QueueConsumer(this.deps.plan().queues.get(queue)!, this.deps);
      consumer.router.copyFrom(old.router);
      this.byQueue.set(queue, consumer);
      if (this.paused.delete(old)) this.paused.add(consumer);
    }
    if (consumer.router.handlers.size === 0) return;
    if (this.isStopped()) return consumer.stop('stopped');
    await (this.paused.has(consumer) ? consumer.stop('paused') : this.startConsumer(consumer).catch(ignore));
  }

  /** Pauses every consumer, and waits for running handlers until `shutdown.timeout`. */
  async drain(): Promise<void> {
    const { timeout } = this.deps.plan().settings.shutdown;
    for (const consumer of this.withHandlers()) this.paused.add(consumer);
    await withDeadlineSignal(this.deps.transport.clock, timeout, (deadline) =>
      this.stopAll('paused', deadline),
    );
  }

  /** Stops every consumer permanently, and waits for running handlers until the deadline. */
  stop(deadline: AbortSignal): Promise<void> {
    this.phase = 'stopped';
    return this.stopAll('stopped', deadline);
  }

  private async stopAll(state: 'paused' | 'stopped', deadline: AbortSignal): Promise<void> {
    for (const consumer of this.withHandlers()) void consumer.stop(state);
    await Promise.all(Array.from(this.byQueue.values(), (consumer) => consumer.drained(deadline)));
  }

  private async startConsumer(
    consumer: QueueConsumer,
    justDeclared = false,
    progress?: ProgressTracker,
  ): Promise<void> {
    if (this.phase !== 'started' || this.paused.has(consumer) || this.outdated.has(consumer)) return;
    if (this.held.has(consumer.queue.key)) return consumer.stop('paused');
    const started = consumer.start(justDeclared);
    if (this.deps.plan().settings.connection.waitForBroker)
      await this.withConnectTimeout(consumer, 'started', () => started, progress);
    else started.catch(ignore);
  }

  private isStopped(): boolean {
    return this.phase === 'stopped';
  }

  private async remove(queue: string, handler: Handler): Promise<void> {
    const consumer = this.byQueue.get(queue)!;
    const { handlers } = consumer.router;
    if (!handlers.has(handler)) return;
    if (handlers.size > 1) return consumer.router.remove(handler);
    // Remove a queue's last handler only after deliveries have stopped, or those in transit would be parked.
    await this.withConnectTimeout(consumer, 'stopped', () =>
      consumer.stop('stopped').then(async () => {
        if (this.byQueue.get(queue) !== consumer) return this.remove(queue, handler);
        consumer.router.remove(handler);
        // Other handlers may have been added or removed while the consumer was stopping.
        if (handlers.size > 0) return this.startConsumer(consumer);
        this.paused.delete(consumer);
        await consumer.stop('stopped');
      }),
    );
  }

  private withConnectTimeout(
    consumer: QueueConsumer,
    goal: string,
    work: () => Promise<void>,
    progress?: ProgressTracker,
  ): Promise<void> {
    const { connectTimeout } = this.deps.plan().settings.connection;
    const timeoutError = (): Error =>
      new RabbitError(
        'CONNECTION_FAILED',
        `The consumer of queue ${quote(consumer.queue.key)} has not ${goal} within connection.connectTimeout ` +
          `(${connectTimeout} ms). ${consumer.status().reason ?? 'Check the connection to the broker.'}`,
      );
    return withDeadline(this.deps.transport.clock, connectTimeout, timeoutError, work, progress);
  }

  private withHandlers(): QueueConsumer[] {
    return [...this.byQueue.values()].filter(({ router }) => router.handlers.size > 0);
  }

  private create(key: string, handler: Handler): QueueConsumer {
    const { queues } = this.deps.plan();
    const queue = queues.get(key);
    if (queue) return new QueueConsumer(queue, this.deps);
    throw new RabbitError(
      'INVALID_CONFIG',
      `${handler.name} takes queue ${quote(String(key))}, which is not in the configuration.${suggest(String(key), [...queues.keys()])} ` +
        'Add it under queues, with declare: false if another service owns it.',
    );
  }

  private find(queue: string): QueueConsumer {
    const consumer = this.byQueue.get(queue);
    if (consumer && consumer.router.handlers.size > 0) return consumer;
    const known = this.withHandlers().map(({ queue: { key } }) => key);
    throw new RabbitError(
      'INVALID_CONFIG',
      `This app has no handler on queue ${quote(queue)}.${suggest(queue, known)}`,
    );
  }
}

function suggest(wrong: string, known: readonly string[]): string {
  const meant = closestMatch(wrong, known);
  return meant === undefined ? '' : ` Did you mean ${quote(meant)}?`;
}
