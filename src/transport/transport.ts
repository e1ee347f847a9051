import type { ConnectionSettings, PublishSettings, StreamOffset } from '../config/settings.js';
import type { Message, OutgoingMessage } from '../message/message.js';
import type { LazyTopology, Topology } from '../topology/declaration.js';
import type { Clock } from '../util/clock.js';
import type { RabbitError } from '../util/errors.js';
import type { ConnectionEvent, ConnectionStatus } from './connection-status.js';

/**
 * What the module needs of a broker. Every rejection is a `RabbitError`, or the reason of the caller's signal.
 * While there is no connection, a call waits for one until its deadline or its signal.
 */
export interface Transport {
  readonly clock: Clock;
  /** The broker's limit for a message's headers and other properties together, if it has one. */
  readonly frameBytes?: number;
  /** Whether a quorum queue counts headers toward `max-length-bytes`. Known once connected. */
  readonly countsHeaderBytes?: boolean;

  /**
   * Connects and declares the topology, before which nothing is published. Rejects when that fails in a way
   * that waiting will not mend, but keeps trying until `close`. `onProgress` hears of each new step of the topology.
   */
  open(onProgress?: () => void): Promise<void>;

  /** Lets pending publishes finish until the signal fires, fails the rest, and leaves no handle open. */
  close(deadline: AbortSignal): Promise<void>;

  status(): ConnectionStatus[];

  /** Declares once. It stops at the first step that fails. */
  declare(topology: Topology, signal: AbortSignal, options?: DeclareOptions): Promise<void>;

  /** Resolves on the broker's confirm. Resends, in order, after a reconnect. */
  publish(prepared: PreparedMessage, limits: CallLimits): Promise<void>;

  /** Publishes all parcels in one AMQP transaction, which is never sent twice. */
  commit(prepared: readonly PreparedMessage[], limits: CallLimits): Promise<void>;

  /** Makes a channel for requests, whose replies go to `listener`. */
  createRpcChannel(listener: ReplyListener): RpcChannel;

  consume(request: ConsumeRequest, signal: AbortSignal): Promise<Subscription>;

  inspect(queue: string, signal: AbortSignal): Promise<QueueCounts>;

  /** Resolves to the number of messages removed. */
  purge(queue: string, signal: AbortSignal): Promise<number>;
}

export interface TransportOptions {
  readonly connection: ConnectionSettings;
  readonly publishBuffer: Pick<PublishSettings, 'maxPending' | 'maxPendingBytes'>;
  /** Read on every connect, since the topology can grow at run time. */
  readonly topology: () => Topology;
  /** Must not throw. */
  readonly report: (event: ConnectionEvent) => void;
}

export interface DeclareOptions {
  /** It has all been declared before. If the broker stalls, the call resolves, and the rest goes on in the background. */
  readonly isRepeat?: boolean;
  /** Hears of each new step that the broker has answered. */
  readonly onProgress?: () => void;
}

/** A checked message, ready to be written. */
export interface PreparedMessage {
  readonly message: OutgoingMessage;
  /** What it counts toward the backlog. */
  readonly bytes: number;
  /** Set if the app's code sends it. The module's own messages, such as copies and replies, are counted apart. */
  readonly isFromApp?: boolean;
  /** Declared, in order, before it is written, and again if one has gone. */
  readonly needs?: readonly LazyTopology[];
}

export interface CallLimits {
  readonly timeout: number;
  /** How much of `timeout` earlier steps of the call have used. */
  readonly spent?: number;
  readonly signal?: AbortSignal;
  /** Called just before each write. It may still change the message. */
  readonly onWrite?: () => void;
  /** Called at the deadline of a message that was written. If it returns true, the deadline starts again. */
  readonly keepWaiting?: (late: RabbitError) => boolean;
}

export interface RpcChannel {
  /** As `publish`, but it sets `replyTo`, and fails with `RPC_INTERRUPTED` instead of resending. */
  send(prepared: PreparedMessage, limits: CallLimits): Promise<void>;
}

export interface ReplyListener {
  onReply(reply: Message): void;
  /** Whether any request that was written is still unanswered. */
  awaitsReply(): boolean;
  /** No request that was written so far can be answered any more. */
  onInterrupted(): void;
}

export interface ConsumeRequest {
  readonly queue: string;
  /** The most messages to hold unacked, or `no-ack` when the broker is to expect no ack. */
  readonly prefetch: number | 'no-ack';
  readonly offset?: StreamOffset;
  /** Must not throw. */
  readonly onDelivery: (delivery: Delivery) => void;
}

export interface Subscription {
  /** Resolves, with the reason, when the broker or a lost connection ends the deliveries. */
  readonly lost: Promise<string>;
  /** Stops new deliveries. Those already here can still be settled. Never rejects. */
  cancel(): Promise<void>;
  /** Says that `close` is near, so that acks can be sent in a way that outlives it. */
  prepareToClose?(): void;
  /** Sends outstanding acks, and returns all unsettled messages to the queue. Never rejects. */
  close(): Promise<void>;
}

/** A message tied to the channel that it came on. It settles once; after that, each method does nothing. */
export interface Delivery extends Message {
  readonly exchange: string;
  readonly routingKey: string;
  readonly redelivered: boolean;
  /** False once it is settled, or its channel is gone and the broker has taken it back. */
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
