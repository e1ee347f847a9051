import type { Channel } from 'amqplib';
import { DIRECT_REPLY_TO, type OutgoingMessage, quote } from '../message/message.js';
import { headerFrameSize } from '../message/outgoing-checks.js';
import type { Topology } from '../topology/declaration.js';
import { headersTooLarge } from '../transport/broker-errors.js';
import { type ConnectionStatus, explainWait } from '../transport/connection-status.js';
import type { Inspector } from '../transport/inspector.js';
import type { Maintenance, WithTimeout } from '../transport/maintenance.js';
import { type PendingPublish, PublishBuffer } from '../transport/publish-buffer.js';
import type {
  CallLimits,
  ConsumeRequest,
  DeclareOptions,
  PreparedMessage,
  QueueCounts,
  ReplyListener,
  RpcChannel,
  Subscription,
  Transport,
  TransportOptions,
} from '../transport/transport.js';
import { deferred, ignore, sharedAbortController, unlessAborted } from '../util/async.js';
import { type Clock, systemClock } from '../util/clock.js';
import { RabbitError } from '../util/errors.js';
import { AmqpInspector } from './amqp-inspector.js';
import { AmqpMaintenance } from './amqp-maintenance.js';
import {
  checkBrokerVersion,
  countsHeaderBytes,
  ignoresConsumerPriority,
} from './connection/broker-version.js';
import { brokerWarnings } from './connection/broker-warnings.js';
import type { Connection } from './connection/connection.js';
import { ReconnectingConnection } from './connection/reconnecting-connection.js';
import { IsolatedConsumers } from './consume/isolated-consumers.js';
import { commitTransaction } from './publish/commit-transaction.js';
import { PublishChannel } from './publish/publish-channel.js';
import { rpcChannelHooks } from './publish/rpc-channel.js';
import type { OnAnswer } from './topology/declarer.js';
import { LazyDeclarations } from './topology/lazy-declarations.js';
import { NewQuorumQueues } from './topology/new-quorum-queues.js';
import { TopologyRecovery } from './topology/topology-recovery.js';

/** The app's headers are limited to less than this, and copies are fitted to the frame, so a larger frame needs no check. */
const LARGE_ENOUGH_FRAME = 65 * 1024;

/** The `Transport` for RabbitMQ. It wires up the connection, publish, consume and topology classes. */
export class AmqpTransport implements Transport {
  readonly clock: Clock = systemClock;
  countsHeaderBytes: boolean = false;
  ignoresConsumerPriority: boolean = false;
  private readonly closing = sharedAbortController();
  private readonly opened = deferred();
  private readonly consumer: ReconnectingConnection;
  private readonly publisher: ReconnectingConnection;
  private readonly isolatedConsumers: IsolatedConsumers;
  private readonly newQueues = new NewQuorumQueues((reason) => this.warn(reason));
  private readonly recovery: TopologyRecovery;
  private readonly lazyDeclarations: LazyDeclarations;
  private readonly buffer: PublishBuffer;
  private readonly publishChannel: PublishChannel;
  private hasWarned = false;
  private onProgress: OnAnswer = ignore;

  constructor(private readonly options: TransportOptions) {
    const { connection: settings, report } = options;
    const { newQueues } = this;
    const refused = this.opened.reject;
    this.opened.promise.catch(ignore);
    this.consumer = new ReconnectingConnection('consumer', settings, {
      report,
      refused,
      prepare: (connection) => this.restore(connection),
    });
    this.publisher = new ReconnectingConnection('publisher', settings, {
      report,
      refused,
      prepare: (): Promise<void> => this.consumer.whenReady().then(ignore),
    });
    this.isolatedConsumers = new IsolatedConsumers(this.consumer, settings, report);
    this.recovery = new TopologyRecovery(this.consumer, newQueues, this.closing.signal, {
      failed: (error): void => this.topologyFailed(error),
      waiting: ({ message }): void => this.consumer.setReason(message),
      answered: (step): void => this.onProgress(step),
    });
    this.lazyDeclarations = new LazyDeclarations(this.recovery);
    this.buffer = new PublishBuffer(options.publishBuffer, () => explainWait(this.status()));
    this.publishChannel = new PublishChannel(this.publisher, this.closing.signal, { newQueues });
  }

  /** Uses both connections' `frame_max`: a failed message may be republished before the publisher has connected. */
  get frameBytes(): number {
    return Math.min(this.publisher.frameBytes, this.consumer.frameBytes);
  }

  open(onProgress: () => void = ignore): Promise<void> {
    this.onProgress = oncePerStep(onProgress);
    this.consumer.connect();
    this.publisher.connect();
    this.publisher.whenReady().then(() => this.opened.resolve(), this.opened.reject);
    return this.opened.promise;
  }

  async close(deadline: AbortSignal): Promise<void> {
    await unlessAborted(this.buffer.flush(), deadline).catch(() => this.buffer.failAll());
    this.closing.abort();
    const connections = [this.publisher, this.consumer, this.isolatedConsumers];
    await Promise.all(connections.map((each) => each.close(deadline)));
  }

  status(): ConnectionStatus[] {
    return [this.publisher.status(), this.consumer.status()];
  }

  async declare(topology: Topology, signal: AbortSignal, options: DeclareOptions = {}): Promise<void> {
    if (options.isRepeat) return this.recovery.redeclare(topology, ignore, signal);
    await this.recovery.declare(topology, { onAnswer: oncePerStep(options.onProgress ?? ignore) }, signal);
    // Other apps may publish to new quorum queues, so wait until they are saved. A single step skips the wait, because
    // creating the next queue saves the previous one.
    if (topology.length > 1 && !this.newQueues.areSaved)
      await this.consumer.run((connection) => this.newQueues.save(connection), signal);
  }

  publish(prepared: PreparedMessage, limits: CallLimits): Promise<void> {
    if (prepared.needs?.length) return this.declareAndPublish(prepared, limits);
    return this.publishOn(this.publishChannel, prepared, limits);
  }

  /** It is not `async`, which would add two promises to every publish. */
  private publishOn(channel: PublishChannel, prepared: PreparedMessage, limits: CallLimits): Promise<void> {
    try {
      this.checkFrameMax(prepared.message);
      const pending = this.buffer.add(prepared, limits);
      channel.add(pending);
      return pending.outcome;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** If the required topology was deleted, the broker returns the message. Then declare it again and retry once. */
  private async declareAndPublish(prepared: PreparedMessage, limits: CallLimits): Promise<void> {
    this.checkFrameMax(prepared.message);
    const startedAt = this.clock.monotonic() - (limits.spent ?? 0);
    const send = (left: CallLimits): PendingPublish => {
      const pending = this.buffer.add(prepared, left);
      this.lazyDeclarations.whenDeclared(prepared.needs!, pending, () => this.publishChannel.add(pending));
      return pending;
    };
    const first = send(limits);
    await first.outcome.catch((error: RabbitError) => {
      if (error.code !== 'UNROUTABLE' || !first.written) throw error;
      return send({ ...limits, spent: this.clock.monotonic() - startedAt }).outcome;
    });
  }

  async commit(batch: readonly PreparedMessage[], limits: CallLimits): Promise<void> {
    if (!batch[0]) return;
    const bytes = batch.reduce((sum, prepared) => sum + prepared.bytes, 0);
    const messages = batch.map(({ message }) => message);
    for (const message of messages) this.checkFrameMax(message);
    const pending = this.buffer.add({ ...batch[0], bytes }, limits);
    const settled = new AbortController();
    const needs = batch.flatMap((prepared) => prepared.needs ?? []);
    const write = async (connection: Connection): Promise<void> => {
      await connection.whenUnblocked(settled.signal);
      await connection.withChannel((channel) =>
        commitTransaction(channel, messages, pending, () => this.newQueues.save(connection)),
      );
    };
    this.lazyDeclarations.whenDeclared(needs, pending, () => {
      const written = this.publisher.run(write, settled.signal);
      written.catch(() => pending.giveUp('because no channel could be opened'));
    });
    await pending.outcome.finally(() => settled.abort());
  }

  createRpcChannel(listener: ReplyListener): RpcChannel {
    const channel = new PublishChannel(this.publisher, this.closing.signal, rpcChannelHooks(listener));
    return {
      send: (prepared: PreparedMessage, limits: CallLimits): Promise<void> => {
        prepared.message.properties.replyTo = DIRECT_REPLY_TO;
        return this.publishOn(channel, prepared, limits);
      },
    };
  }

  consume(request: ConsumeRequest, signal: AbortSignal): Promise<Subscription> {
    return this.isolatedConsumers.subscribe(request, signal);
  }

  async inspect(queue: string, signal: AbortSignal): Promise<QueueCounts> {
    const doing = `inspect queue ${quote(queue)}`;
    const found = await this.call(doing, (channel) => channel.checkQueue(queue), signal);
    return { messages: found.messageCount, consumers: found.consumerCount };
  }

  async purge(queue: string, signal: AbortSignal): Promise<number> {
    return (await this.call(`purge queue ${quote(queue)}`, (channel) => channel.purgeQueue(queue), signal))
      .messageCount;
  }

  maintenance(withTimeout: WithTimeout): Maintenance {
    return new AmqpMaintenance(this.consumer, withTimeout);
  }

  inspector(withTimeout: WithTimeout): Inspector {
    return new AmqpInspector(this.publisher, withTimeout);
  }

  /** Headers larger than `frame_max` would make the broker close the connection, and disturb every other call. */
  private checkFrameMax(message: OutgoingMessage): void {
    const { frameBytes } = this;
    if (frameBytes <= LARGE_ENOUGH_FRAME && headerFrameSize(message) > frameBytes)
      throw headersTooLarge(message, frameBytes);
  }

  private call<T>(doing: string, work: (channel: Channel) => Promise<T>, signal: AbortSignal): Promise<T> {
    return this.consumer.call(doing, (connection) => connection.withChannel(work), signal);
  }

  private async restore(connection: Connection): Promise<void> {
    try {
      checkBrokerVersion(connection);
    } catch (error) {
      this.topologyFailed(error as RabbitError);
      throw error;
    }
    if (!this.hasWarned) {
      this.hasWarned = true;
      const { heartbeat } = this.options.connection;
      for (const reason of await brokerWarnings(connection, heartbeat)) this.warn(reason);
    }
    this.countsHeaderBytes = countsHeaderBytes(connection);
    this.ignoresConsumerPriority = ignoresConsumerPriority(connection);
    this.lazyDeclarations.markAllStale();
    await this.options.beforeDeclare?.((withTimeout) => AmqpMaintenance.on(connection, withTimeout));
    await this.recovery.restore(connection, this.options.topology());
  }

  private topologyFailed(error: RabbitError): void {
    this.opened.reject(error);
    this.consumer.setReason(error.message);
    this.options.report({ type: 'topology.failed', reason: error.message });
  }

  private warn(reason: string): void {
    if (!this.closing.signal.aborted) this.options.report({ type: 'broker.warning', reason });
  }
}

/** Reports progress once for each declaration, so that repeating it after a reconnect does not count as progress. */
function oncePerStep(onProgress: () => void): OnAnswer {
  const answered = new WeakSet<object>();
  return (step): void => {
    if (!answered.has(step)) onProgress();
    answered.add(step);
  };
}
