import type { Channel, ChannelModel, ConfirmChannel } from 'amqplib';
import { type CloseReason, connectionRefusalOf, internalErrorOf } from '../../transport/broker-errors.js';
import { deferred, ignore, unlessAborted } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { withDeadline } from '../../util/deadline.js';
import { bytesReadOf, patchConnection } from '../amqplib-internals.js';
import { HeartbeatMonitor } from './heartbeat-monitor.js';

/** A connection or a channel that ends sooner than this counts as a failure, so that flapping backs off too. */
export const STABLE_AFTER = 1000;

/** Frames, of up to 128 KiB each. amqplib holds twice as many for a channel whose socket is full. */
const CHANNEL_HIGH_WATER_MARK = 128;

/** One connection, from its handshake to its end. A reconnect makes a new session. */
export class Connection {
  /** False once the connection has ended. */
  alive = true;
  /** The broker's reason, while it refuses to read from this connection. */
  blocked: string | undefined;
  /** The driver's error, once the connection has ended with one. */
  closeError: unknown;
  readonly heartbeats: HeartbeatMonitor;
  private readonly unblockListeners = new Set<() => void>();

  constructor(
    private readonly model: ChannelModel,
    readonly node: string,
    heartbeat: number,
  ) {
    patchConnection(model);
    this.heartbeats = new HeartbeatMonitor(heartbeat, () => bytesReadOf(model));
  }

  get server(): { product: string; version: string } {
    return this.model.connection.serverProperties;
  }

  /** Set when the broker ended the connection over something that was sent on it. */
  get refusal(): CloseReason | undefined {
    return connectionRefusalOf(this.closeError);
  }

  /** Set when the broker ended the connection over a failure of its own. */
  get internalError(): CloseReason | undefined {
    return internalErrorOf(this.closeError);
  }

  async openChannel(): Promise<Channel> {
    // An error that nobody listens to would take the connection down. Calls on the channel reject with it.
    return (await this.model.createChannel()).on('error', ignore);
  }

  async openConfirmChannel(): Promise<ConfirmChannel> {
    return (await this.model.createConfirmChannel({ highWaterMark: CHANNEL_HIGH_WATER_MARK })).on(
      'error',
      ignore,
    );
  }

  /** Runs `work` on a channel of its own, where a refusal disturbs nothing else. */
  async withChannel<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
    const channel = await this.openChannel();
    try {
      return await work(channel);
    } finally {
      void closeChannel(channel);
    }
  }

  /** Resolves once the connection is not blocked, or has ended. Rejects when the signal fires. */
  async whenUnblocked(signal: AbortSignal): Promise<void> {
    if (this.blocked === undefined) return;
    const unblocked = deferred();
    await unlessAborted(unblocked.promise, signal).finally(this.onUnblocked(unblocked.resolve));
  }

  end(failure?: unknown): void {
    this.alive = false;
    this.heartbeats.stop();
    this.closeError = failure;
    this.unblock();
  }

  unblock(): void {
    this.blocked = undefined;
    for (const listener of this.unblockListeners) listener();
  }

  /** Returns the function that stops listening. */
  onUnblocked(listener: () => void): () => void {
    this.unblockListeners.add(listener);
    return (): void => void this.unblockListeners.delete(listener);
  }
}

/** It is no error if the channel has closed already. */
export function closeChannel(channel: Channel): Promise<void> {
  return channel.close().catch(ignore);
}

const BRIEF_WAIT = 3000;

/** Waits for the answer to a cancel or a close, but not for long: a silent broker never sends one. */
export function waitBriefly(answer: Promise<unknown>): Promise<void> {
  return withDeadline(systemClock, BRIEF_WAIT, Error, () => answer).then(ignore, ignore);
}
