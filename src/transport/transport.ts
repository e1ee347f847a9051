import type { ConnectionSettings, PublishSettings, StreamOffset } from '../config/settings.js';
import type { Message, OutgoingMessage } from '../message/message.js';
import type { LazyTopology, Topology } from '../topology/declaration.js';
import type { Clock } from '../util/clock.js';
import type { RabbitError } from '../util/errors.js';
import type { ConnectionEvent, ConnectionStatus } from './connection-status.js';
import type { BrokerProbe, Maintenance, WithTimeout } from './maintenance.js';

/**
 * The broker operations that the module uses. Calls reject with a `RabbitError`, or with the reason of the caller's
 * abort signal. While the connection is down, a call waits for it until its timeout or signal.
 */
export interface Transport {
  readonly clock: Clock;
  /** The broker's limit for a message's headers and other properties together, if it has one. */
  readonly frameBytes?: number;
  /** Whether a quorum queue counts headers toward `max-length-bytes`. Known once connected. */
  readonly countsHeaderBytes?: boolean;
  /** Whether a single active consumer stays active when one with a higher priority subscribes. Known once connected. */
  readonly ignoresConsumerPriority?: boolean;

  /**
   * Connects and declares the topology. Nothing is published before that. Rejects on an error that retrying will not
   * fix, but keeps trying until `close`. `onProgress` is called for each declaration that the broker answers.
   */
  open(onProgress?: () => void): Promise<void>;

  /** Waits for pending publishes until the deadline, fails the rest, and closes all sockets and timers. */
  close(deadline: AbortSignal): Promise<void>;

  status(): ConnectionStatus[];

  /** Declares topology once, without restoring it after a reconnect. Stops at the first step that fails. */
  declare(topology: Topology, signal: AbortSignal, options?: DeclareOptions): Promise<void>;

  /** Resolves when the broker confirms the message. Unconfirmed messages are resent in order after a reconnect. */
  publish(prepared: PreparedMessage, limits: CallLimits): Promise<void>;

  /** Publishes all messages in one AMQP transaction. A transaction is never resent. */
  commit(prepared: readonly PreparedMessage[], limits: CallLimits): Promise<void>;

  /** Creates a channel for RPC requests, whose replies go to `listener`. */
  createRpcChannel(listener: ReplyListener): RpcChannel;

  consume(request: ConsumeRequest, signal: AbortSignal): Promise<Subscription>;

  inspect(queue: string, signal: AbortSignal): Promise<QueueCounts>;

  /** Resolves to the number of messages removed. */
  purge(queue: string, signal: AbortSignal): Promise<number>;

  maintenance(withTimeout: WithTimeout): Maintenance;
}

export type BufferLimits = Pick<PublishSettings, 'maxPending' | 'maxPendingBytes'>;

export interface TransportOptions {
  readonly connection: ConnectionSettings;
  readonly publishBuffer: BufferLimits;
  /** Returns the topology to declare. It is called on every connect, because the topology can grow at run time. */
  readonly topology: () => Topology;
  /** Runs on every connect, before `topology` is called. Its probe works before the connection is up. Never rejects. */
  readonly beforeDeclare?: (probeWith: (withTimeout: WithTimeout) => BrokerProbe) => Promise<void>;
  /** Receives connection events. It must not throw. */
  readonly report: (event: ConnectionEvent) => void;
}

export interface DeclareOptions {
  /** Set when redeclaring after a reconnect. If the broker then stalls, `declare` resolves and goes on in the background. */
  readonly isRepeat?: boolean;
  /** Called once for each declaration that the broker answers. */
  readonly onProgress?: () => void;
}

/** An encoded and validated message, ready to be written to the broker. */
export interface PreparedMessage {
  readonly message: OutgoingMessage;
  /** The size that counts toward `publish.maxPendingBytes`. */
  readonly bytes: number;
  /** True for the app's own publishes. The module's retries, parked messages and replies are limited separately. */
  readonly isFromApp?: boolean;
  /** Topology to declare, in order, before the message is written, and again if it has been deleted. */
  readonly needs?: readonly LazyTopology[];
}

export interface CallLimits {
  readonly timeout: number;
  /** The milliseconds of `timeout` that earlier steps of the call have already used. */
  readonly spent?: number;
  readonly signal?: AbortSignal;
  /** Called just before each write of the message to the channel. It may still change the message. */
  readonly onWrite?: () => void;
  /** Called when a written message times out without a confirm. Return true to restart the timeout and keep waiting. */
  readonly keepWaiting?: (late: RabbitError) => boolean;
}

export interface RpcChannel {
  /** Like `Transport.publish`, but it sets `replyTo`, and fails with `RPC_INTERRUPTED` instead of resending. */
  send(prepared: PreparedMessage, limits: CallLimits): Promise<void>;
}

export interface ReplyListener {
  onReply(reply: Message): void;
  /** Whether any request that was written is still unanswered. */
  awaitsReply(): boolean;
  /** Called when the RPC channel has closed, so that no request written so far can receive a reply. */
  onInterrupted(): void;
}

export interface ConsumeRequest {
  readonly queue: string;
  /** The maximum number of unacked messages, or `no-ack` to consume without acknowledgements. */
  readonly prefetch: number | 'no-ack';
  readonly offset?: StreamOffset;
  /** The consumer's `x-priority`, which decides who is the single active consumer of a quorum queue. */
  readonly priority?: number;
  /** Receives each delivery. It must not throw. */
  readonly onDelivery: (delivery: Delivery) => void;
}

export interface Subscription {
  /** Resolves to the reason when the broker cancels the consumer, or its channel or connection closes. */
  readonly lost: Promise<string>;
  /** Stops new deliveries. Messages already received can still be acked or rejected. Never rejects. */
  cancel(): Promise<void>;
  /** Call this shortly before `close`, so that the last acks are batched and closing the channel cannot lose them. */
  prepareToClose?(): void;
  /** Sends outstanding acks, and returns all unsettled messages to the queue. Never rejects. */
  close(): Promise<void>;
}

/** A received message, bound to its channel. Only the first call of `ack`, `requeue` or `reject` has an effect. */
export interface Delivery extends Message {
  readonly exchange: string;
  readonly routingKey: string;
  readonly redelivered: boolean;
  /** False once the message is acked or rejected, or its channel has closed and the broker has requeued it. */
  readonly held: boolean;
  ack(): void;
  requeue(): void;
  /** Rejects without requeue, so the broker dead-letters it. */
  reject(): void;
}

export interface QueueCounts {
  /** Messages that are ready. Those that a consumer holds unacked are not counted. */
  readonly messages: number;
  readonly consumers: number;
}
