import { randomUUID } from 'node:crypto';
import type { Settings } from '../config/settings.js';
import { type Message, quote } from '../message/message.js';
import type { Topology } from '../topology/declaration.js';
import type { Maintenance } from '../transport/maintenance.js';
import type {
  CallLimits,
  ConsumeRequest,
  PreparedMessage,
  QueueCounts,
  Subscription,
  Transport,
} from '../transport/transport.js';
import { ignore, sharedAbortController, sleep, unlessAborted } from '../util/async.js';
import { ProgressTracker, withDeadline } from '../util/deadline.js';
import { RabbitError } from '../util/errors.js';
import type { ManagementApi } from './management-api.js';

export type ProgressCallback = (done: number, total: number) => void;

/** The ways to reach the broker. `management` is only set if the user passed a management URL. */
export interface BrokerAccess {
  readonly client: AdminClient;
  readonly maintenance: Maintenance;
  readonly management?: ManagementApi;
}

/** Admin operations use at most this share of the publish buffer, so that the app can still publish. */
const PUBLISH_BUFFER_SHARE = 1 / 4;

const BLOCKED_POLL_INTERVAL = 50;

/** Runs broker operations for admin tasks, each with a timeout. They all reject once `stopSignal` is aborted. */
export class AdminClient {
  constructor(
    private readonly transport: Transport,
    readonly settings: Settings,
    private readonly stopSignal: AbortSignal = sharedAbortController().signal,
  ) {}

  readonly withTimeout = async <T>(
    operation: string,
    work: (signal: AbortSignal) => Promise<T>,
    progress?: ProgressTracker,
  ): Promise<T> => {
    const { transport, timeout, stopSignal } = this;
    stopSignal.throwIfAborted();
    const run = (deadline: AbortSignal): Promise<T> =>
      unlessAborted(work(AbortSignal.any([deadline, stopSignal])), stopSignal);
    return withDeadline(transport.clock, timeout, () => this.timeoutError(operation), run, progress);
  };

  get timeout(): number {
    return this.settings.connection.connectTimeout;
  }

  get frameBytes(): number {
    return this.transport.frameBytes ?? Infinity;
  }

  get countsHeaderBytes(): boolean {
    return this.transport.countsHeaderBytes ?? false;
  }

  get maintenance(): Maintenance {
    return this.transport.maintenance(this.withTimeout);
  }

  get isConnected(): boolean {
    return this.transport.status().some(({ role, state }) => role === 'consumer' && state === 'up');
  }

  get hasVirtualClock(): boolean {
    return this.transport.clock.virtual !== undefined;
  }

  /** Clients with the same scope wait for each other in the process. On a frozen clock, they could not poll a lock. */
  get lockScope(): object {
    return this.transport.clock.virtual ?? this.transport;
  }

  timeoutError(operation: string): RabbitError {
    return new RabbitError(
      'CONNECTION_FAILED',
      `The broker did not answer within connection.connectTimeout (${this.timeout} ms) when asked to ` +
        `${operation}. Check the connection, and try again.`,
    );
  }

  /** Waits for the app's own code as long as for the broker. `who` starts the error's sentence. */
  limitWait<T>(work: Promise<T>, who: string, signal?: AbortSignal): Promise<T> {
    const tooSlow = (): RabbitError =>
      new RabbitError(
        'REFUSED',
        `${who} did not answer within connection.connectTimeout (${this.timeout} ms).`,
      );
    return withDeadline(this.transport.clock, this.timeout, tooSlow, () =>
      signal ? unlessAborted(work, signal) : work,
    );
  }

  now(): number {
    return this.transport.clock.monotonic();
  }

  /** Sleeps for `delay` ms, or until `wake` is aborted. Throws if the client has been stopped. */
  async sleep(delay: number, wake: AbortSignal = this.stopSignal): Promise<void> {
    await sleep(this.transport.clock, delay, wake);
    this.stopSignal.throwIfAborted();
  }

  declare(topology: Topology): Promise<void> {
    const progress = new ProgressTracker(this.transport.clock);
    const options = { onProgress: progress.record };
    return this.withTimeout('declare', (abort) => this.transport.declare(topology, abort, options), progress);
  }

  inspect(queue: string): Promise<QueueCounts> {
    return this.withTimeout(`inspect queue ${quote(queue)}`, (signal) =>
      this.transport.inspect(queue, signal),
    );
  }

  /**
   * Counts the ready messages of a queue that the caller is consuming. Returns undefined if the count is unknown:
   * RabbitMQ reports 0 messages and 0 consumers for a quorum queue that is slow to respond.
   */
  async readyCount(queue: string): Promise<number | undefined> {
    const { messages, consumers } = await this.inspect(queue);
    return consumers === 0 && messages === 0 ? undefined : messages;
  }

  /**
   * Whether requeueing to this queue may count toward a delivery limit, which is true unless it is a classic queue.
   * Over AMQP, RabbitMQ only reveals a queue's type in its error for a consumer that asks for a stream offset.
   */
  async mayHaveDeliveryLimit(queue: string): Promise<boolean> {
    try {
      await (await this.consume({ queue, prefetch: 1, offset: 'next', onDelivery: ignore })).close();
      return false;
    } catch (error) {
      if (!(error instanceof RabbitError) || error.code !== 'REFUSED') throw error;
      return !error.message.endsWith('of queue type rabbit_classic_queue.');
    }
  }

  purge(queue: string): Promise<number> {
    return this.withTimeout(`purge queue ${quote(queue)}`, (signal) => this.transport.purge(queue, signal));
  }

  async publish(prepared: PreparedMessage, limits?: Pick<CallLimits, 'onWrite' | 'signal'>): Promise<void> {
    this.stopSignal.throwIfAborted();
    await this.transport.publish(prepared, { timeout: this.settings.publish.timeout, ...limits });
  }

  /** Publishes an unroutable test message. Throws if a missing permission or a resource alarm prevents publishing. */
  assertCanPublish(exchange: string, signal?: AbortSignal): Promise<void> {
    // The test message needs a body, because a resource alarm does not block empty messages.
    const probe = { content: Buffer.of(0), properties: { headers: {} } };
    const message = { ...probe, exchange, routingKey: randomUUID(), mandatory: false };
    return this.publish({ message, bytes: 1 }, { signal });
  }

  /** Returns the reason at once if a missing permission or a resource alarm prevents publishing. Other errors throw. */
  async findPublishBlocker(): Promise<string | undefined> {
    const done = new AbortController();
    const outcome = this.assertCanPublish('', done.signal).then(
      () => undefined,
      (error: unknown) => {
        if (!(error instanceof RabbitError && error.message.includes('ACCESS_REFUSED'))) throw error;
        return 'the user has no write permission on amq.default';
      },
    );
    void outcome.catch(ignore).then(() => done.abort());
    try {
      for (; !done.signal.aborted; await this.sleep(BLOCKED_POLL_INTERVAL, done.signal)) {
        const blocked = this.transport.status().find(({ state }) => state === 'blocked');
        if (blocked) return `the broker blocks publishers (${blocked.reason})`;
      }
      return await outcome;
    } finally {
      done.abort();
    }
  }

  /** Splits messages into batches that are small enough to publish concurrently without filling the publish buffer. */
  *splitIntoBatches<T extends Pick<Message, 'content'>>(messages: readonly T[]): Generator<T[]> {
    const maxCount = this.settings.publish.maxPending * PUBLISH_BUFFER_SHARE;
    const maxBytes = this.settings.publish.maxPendingBytes * PUBLISH_BUFFER_SHARE;
    let batch: T[] = [];
    let bytes = 0;
    for (const message of messages) {
      bytes += message.content.length;
      if (batch.length >= maxCount || bytes > maxBytes) {
        yield batch;
        [batch, bytes] = [[], message.content.length];
      }
      batch.push(message);
    }
    yield batch;
  }

  consume(request: ConsumeRequest): Promise<Subscription> {
    return this.withTimeout(`consume queue ${quote(request.queue)}`, async (signal) => {
      const subscription = await this.transport.consume(request, signal);
      // A consumer that starts after the timeout has no owner, and would keep its messages unacked forever.
      if (signal.aborted) subscription.close().catch(ignore);
      return subscription;
    });
  }
}
