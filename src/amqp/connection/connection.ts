import type { Channel, ChannelModel, ConfirmChannel } from 'amqplib';
import {
  type CloseReason,
  closeReasonOf,
  connectionRefusalOf,
  internalErrorOf,
} from '../../transport/broker-errors.js';
import { deferred, ignore, unlessAborted } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { withDeadline } from '../../util/deadline.js';
import { errorMessage } from '../../util/errors.js';
import { bytesReadOf, patchConnection } from '../amqplib-internals.js';
import { HeartbeatMonitor } from './heartbeat-monitor.js';

/** A connection or channel that closes sooner than this counts as a failed attempt, so that reconnects back off. */
export const STABLE_AFTER = 1000;

/** One AMQP connection, from its handshake until it closes. Each reconnect creates a new instance. */
export class Connection {
  alive = true;
  /** The broker's reason for blocking this connection, while a resource alarm lasts. */
  blocked: string | undefined;
  /** amqplib's error, if the connection closed with one. */
  closeError: unknown;
  readonly heartbeats: HeartbeatMonitor;
  private isUpdatingSecret = false;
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

  /** Set if the broker closed the connection because of something that we sent. */
  get refusal(): CloseReason | undefined {
    return connectionRefusalOf(this.closeError);
  }

  /** Set if the broker closed the connection with INTERNAL_ERROR. */
  get internalError(): CloseReason | undefined {
    return internalErrorOf(this.closeError);
  }

  async openChannel(): Promise<Channel> {
    // An unhandled channel `error` event would close the connection. Calls on the channel still reject with the error.
    return (await this.model.createChannel().catch(explainChannelLimit)).on('error', ignore);
  }

  async openConfirmChannel(): Promise<ConfirmChannel> {
    return (await this.model.createConfirmChannel().catch(explainChannelLimit)).on('error', ignore);
  }

  /** Runs `work` on a temporary channel, so that a channel error affects nothing else. */
  async withChannel<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
    const channel = await this.openChannel();
    try {
      return await work(channel);
    } finally {
      void closeChannel(channel);
    }
  }

  /** Like `withChannel`, but resolves to the broker's error if it refuses the call, and to undefined on success. */
  tryOnChannel(work: (channel: Channel) => Promise<unknown>): Promise<CloseReason | undefined> {
    const reasonOf = (failure: unknown): CloseReason | Promise<never> =>
      closeReasonOf(failure) ?? Promise.reject(failure);
    return this.withChannel(work).then(() => undefined, reasonOf);
  }

  /** Sends `connection.update-secret`. If the broker refuses the password, it closes the connection and never answers. */
  async updateSecret(password: string): Promise<void> {
    this.isUpdatingSecret = true;
    await this.model.updateSecret(Buffer.from(password), 'renewal');
    this.isUpdatingSecret = false;
  }

  /** Resolves once the connection is unblocked or closed. Rejects when the signal fires. */
  async whenUnblocked(signal: AbortSignal): Promise<void> {
    if (this.blocked === undefined) return;
    const unblocked = deferred();
    await unlessAborted(unblocked.promise, signal).finally(this.onUnblocked(unblocked.resolve));
  }

  end(failure?: unknown): void {
    this.alive = false;
    this.heartbeats.stop();
    // A close that refuses a new password must not be blamed on a publish or a declaration that was in flight.
    this.closeError = this.isUpdatingSecret ? undefined : failure;
    this.unblock();
  }

  unblock(): void {
    this.blocked = undefined;
    for (const listener of this.unblockListeners) listener();
  }

  onUnblocked(listener: () => void): () => void {
    this.unblockListeners.add(listener);
    return (): void => void this.unblockListeners.delete(listener);
  }
}

function explainChannelLimit(failure: unknown): never {
  if (!errorMessage(failure).includes('No channels left')) throw failure;
  throw new Error(
    "the connection has no free channel. Raise connection.channelMax if it is set, or the broker's channel_max",
  );
}

export function closeChannel(channel: Channel): Promise<void> {
  return channel.close().catch(ignore);
}

const BRIEF_WAIT = 3000;

/** Waits a few seconds at most for the broker to answer a call such as a cancel or a close. Never rejects. */
export function waitBriefly(answer: Promise<unknown>): Promise<void> {
  return withDeadline(systemClock, BRIEF_WAIT, Error, () => answer).then(ignore, ignore);
}
