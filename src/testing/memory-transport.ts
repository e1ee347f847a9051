import { type OutgoingMessage, quote } from '../message/message.js';
import { headerFrameSize } from '../message/outgoing-checks.js';
import type { Topology } from '../topology/declaration.js';
import {
  failedCall,
  failedDelay,
  headersTooLarge,
  nackedPublish,
  partlyUnroutable,
  refusedPublish,
  refusedTransaction,
  shutdownError,
  unroutable,
} from '../transport/broker-errors.js';
import { type ConnectionStatus, explainWait } from '../transport/connection-status.js';
import type { Maintenance, WithTimeout } from '../transport/maintenance.js';
import { type PendingPublish, PublishBuffer } from '../transport/publish-buffer.js';
import type {
  CallLimits,
  ConsumeRequest,
  PreparedMessage,
  QueueCounts,
  ReplyListener,
  RpcChannel,
  Subscription,
  Transport,
  TransportOptions,
} from '../transport/transport.js';
import { deferred, ignore, sharedAbortController, unlessAborted } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import type { RabbitError } from '../util/errors.js';
import type { IdleTracker } from './idle-tracker.js';
import { declareOn, MemoryConnection } from './memory-connection.js';
import { memoryMaintenance } from './memory-maintenance.js';
import { ChannelError, inVhost } from './model/channel-error.js';
import { Consumer } from './model/consumer.js';
import type { PublishResponse, VirtualHost } from './model/virtual-host.js';
import { RpcWaitTracker } from './rpc-wait-tracker.js';

export interface MemoryTransportDependencies {
  readonly host: VirtualHost;
  readonly idleTracker: IdleTracker;
  readonly clock: Clock;
  readonly reachable: boolean;
  /** Passes a message to the broker, where a test can record it or have it nacked. */
  publish(message: OutgoingMessage): PublishResponse;
  onOpen(): void;
  onClose(): void;
}

/** The `Transport` for a `MemoryBroker`. It uses the same publish buffer and errors as the RabbitMQ transport. */
export class MemoryTransport implements Transport {
  readonly clock: Clock;
  readonly connection: MemoryConnection;
  readonly frameBytes: number;
  private readonly closing = sharedAbortController();
  private readonly publishBuffer: PublishBuffer;
  private readonly replyTracker: RpcWaitTracker;

  constructor(
    options: TransportOptions,
    private readonly broker: MemoryTransportDependencies,
  ) {
    const { host, idleTracker, clock, reachable } = broker;
    this.frameBytes = options.connection.frameMax || Infinity;
    this.replyTracker = new RpcWaitTracker(clock, idleTracker);
    this.clock = this.replyTracker.clock;
    this.connection = new MemoryConnection(host, clock, options, reachable);
    this.publishBuffer = new PublishBuffer(options.publishBuffer, () => explainWait(this.status()), clock);
  }

  open(): Promise<void> {
    this.broker.onOpen();
    this.connection.open();
    return unlessAborted(this.connection.opened.promise, this.closing.signal);
  }

  async close(deadline: AbortSignal): Promise<void> {
    await unlessAborted(this.publishBuffer.flush(), deadline).catch(() => this.publishBuffer.failAll());
    this.closing.abort(shutdownError());
    this.connection.close();
    this.broker.onClose();
  }

  status(): ConnectionStatus[] {
    return this.connection.status();
  }

  declare(topology: Topology, signal: AbortSignal): Promise<void> {
    return this.call('declare', () => declareOn(this.broker.host, topology, this.connection), signal);
  }

  publish(prepared: PreparedMessage, limits: CallLimits): Promise<void> {
    return this.send([prepared], limits, (pending) => this.write(pending));
  }

  async commit(batch: readonly PreparedMessage[], limits: CallLimits): Promise<void> {
    if (batch.length === 0) return;
    const messages = batch.map(({ message }) => message);
    await this.send(batch, limits, (pending) => {
      pending.markWritten();
      const refusal = messages.map((message) => this.broker.host.channelErrorFor(message)).find(Boolean);
      if (refusal) return pending.fail(refusedTransaction(refusal));
      const answers = messages.map((message) => this.broker.publish(message));
      if (answers.includes('nacked'))
        return pending.fail(
          refusedTransaction(new ChannelError('PRECONDITION_FAILED', 'partial tx completion')),
        );
      const returned = messages[answers.indexOf('returned')];
      return returned ? pending.fail(partlyUnroutable(unroutable(returned))) : pending.confirm();
    });
  }

  createRpcChannel(listener: ReplyListener): RpcChannel {
    const { host, idleTracker } = this.broker;
    let address: string | undefined;
    const openChannel = (): string => {
      const opened = host.listenForReplies((reply) =>
        this.replyTracker.during(reply.properties.correlationId, () => listener.onReply(reply)),
      );
      this.connection.channels.add(() => {
        host.requesters.delete(opened);
        address = undefined;
        listener.onInterrupted();
      });
      return opened;
    };
    return {
      send: (prepared: PreparedMessage, limits: CallLimits): Promise<void> => {
        const { properties } = prepared.message;
        const caller = idleTracker.currentRun;
        const onWrite = (): void =>
          this.replyTracker.during(properties.correlationId, limits.onWrite ?? ignore, caller);
        return this.send([prepared], { ...limits, onWrite }, (pending) => {
          properties.replyTo = address ??= openChannel();
          this.write(pending);
        });
      },
    };
  }

  consume(request: ConsumeRequest, signal: AbortSignal): Promise<Subscription> {
    const { host } = this.broker;
    const subscribe = (): Subscription => {
      const queue = host.queue(request.queue, this.connection);
      const type = String(queue.declared.arguments['x-queue-type']);
      if (request.offset !== undefined && type !== 'stream') {
        const subject = `${inVhost('queue', request.queue)} of queue type rabbit_${type}_queue`;
        throw new ChannelError('PRECONDITION_FAILED', `invalid arg 'x-stream-offset' for ${subject}`);
      }
      const consumer = new Consumer(queue, request, host.clock, host.defer);
      const end = (): void => {
        this.connection.channels.delete(end);
        consumer.close('the connection was lost');
      };
      this.connection.channels.add(end);
      queue.addConsumer(consumer);
      return {
        lost: consumer.lost,
        cancel(): Promise<void> {
          consumer.cancel();
          // As with RabbitMQ, the cancel is acknowledged only after the deliveries that are already in flight.
          return new Promise((resolve) => host.defer(resolve));
        },
        close: async (): Promise<void> => end(),
      };
    };
    return this.call(`consume queue ${quote(request.queue)}`, subscribe, signal);
  }

  inspect(queue: string, signal: AbortSignal): Promise<QueueCounts> {
    const count = (): QueueCounts => {
      const found = this.broker.host.queue(queue, this.connection);
      found.resetExpiry();
      return { messages: found.size, consumers: found.consumers.size };
    };
    return this.call(`inspect queue ${quote(queue)}`, count, signal);
  }

  purge(queue: string, signal: AbortSignal): Promise<number> {
    const purge = (): number => this.broker.host.queue(queue, this.connection).purge();
    return this.call(`purge queue ${quote(queue)}`, purge, signal);
  }

  maintenance(bounded: WithTimeout): Maintenance {
    return memoryMaintenance(this.broker.host, this.connection, (action, work) =>
      bounded(action, (signal) => this.call(action, work, signal)),
    );
  }

  /** Buffers the messages as one publish, and calls `write` once connected and their delay queues are declared. */
  private async send(
    batch: readonly PreparedMessage[],
    limits: CallLimits,
    write: (pending: PendingPublish) => void,
  ): Promise<void> {
    if (this.frameBytes !== Infinity) {
      const tooLarge = batch.find(({ message }) => headerFrameSize(message) > this.frameBytes);
      if (tooLarge) throw headersTooLarge(tooLarge.message, this.frameBytes);
    }
    const bytes = batch.reduce((sum, prepared) => sum + prepared.bytes, 0);
    const pending = this.publishBuffer.add({ ...batch[0]!, bytes }, limits);
    const withdraw = this.connection.whenUp(() => {
      for (const part of batch.flatMap(({ needs }) => needs ?? [])) {
        try {
          declareOn(this.broker.host, part.build(), this.connection);
        } catch (cause) {
          return pending.fail(failedDelay(part, cause as RabbitError));
        }
      }
      if (!pending.settled) write(pending);
    });
    await this.broker.idleTracker.waitFor(pending.outcome).finally(withdraw);
  }

  private write(pending: PendingPublish): void {
    const { message } = pending;
    const refusal = this.broker.host.channelErrorFor(message);
    if (refusal) return pending.fail(refusedPublish(message, refusal));
    pending.markWritten();
    if (pending.settled) return;
    const answer = this.broker.publish(message);
    if (answer === 'confirmed') pending.confirm();
    else pending.fail(answer === 'returned' ? unroutable(message) : nackedPublish(message));
  }

  private call<T>(action: string, work: () => T, signal: AbortSignal): Promise<T> {
    const { promise, resolve, reject } = deferred<T>();
    const withdraw = this.connection.whenUp(() => {
      try {
        if (!signal.aborted) resolve(work());
      } catch (failure) {
        reject(failure instanceof ChannelError ? failedCall(action, failure) : failure);
      }
    });
    const answer = unlessAborted(unlessAborted(promise, this.closing.signal), signal);
    return this.broker.idleTracker.waitFor(answer).finally(() => {
      withdraw();
      // Settle the inner promise, so that its abort listener on the `closing` signal is removed.
      reject(signal.reason);
    });
  }
}
