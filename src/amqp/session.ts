import type { Channel, ChannelModel, ConfirmChannel } from 'amqplib';
import { systemClock } from '../message/clock.js';
import { ignore, withDeadline } from '../message/waiting.js';
import { tuneConnection } from './driver-internals.js';

/** One connection, from its handshake to its end. A reconnect makes a new session. */
export class Session {
  /** False once the connection has ended. */
  alive = true;
  /** The broker's reason, while it refuses to read from this connection. */
  blocked: string | undefined;
  private readonly unblockListeners = new Set<() => void>();

  constructor(
    private readonly model: ChannelModel,
    readonly node: string,
  ) {
    tuneConnection(model);
  }

  get server(): { product: string; version: string } {
    return this.model.connection.serverProperties;
  }

  async openChannel(): Promise<Channel> {
    // An error that nobody listens to would take the connection down. Calls on the channel reject with it.
    return (await this.model.createChannel()).on('error', ignore);
  }

  async openConfirmChannel(): Promise<ConfirmChannel> {
    return (await this.model.createConfirmChannel()).on('error', ignore);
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

const GOODBYE_TIMEOUT = 3000;

/** Waits for the answer to a cancel or a close, but not for long: a silent broker never sends one. */
export function goodbye(answer: Promise<unknown>): Promise<void> {
  return withDeadline(systemClock, GOODBYE_TIMEOUT, Error, () => answer).then(ignore, ignore);
}
