import type { ConfirmChannel } from 'amqplib';
import { systemClock } from '../../util/clock.js';
import { SequenceMap } from '../../util/sequence-map.js';
import { backoff, ignore, sleep } from '../../util/async.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import { isolateFailedPublish } from './isolate-failed-publish.js';
import { keepsNackingAfterLeaderLoss } from '../connection/broker-version.js';
import { ConfirmWriter } from './confirm-writer.js';
import type { NewQuorumQueues } from '../topology/new-quorum-queues.js';
import { refusedPublish, refusesExchange } from '../../transport/broker-errors.js';
import { PublishProbe } from './publish-probe.js';
import { closeChannel, type Connection, STABLE_AFTER } from '../connection/connection.js';
import type { ConnectionWaiter } from '../connection/connection-waiter.js';

/** A full queue nacks too, so a channel is not replaced for a nack until it is this old. */
const RENEW_AFTER = 200;

export interface PublishChannelHooks {
  /** While these are not saved, a confirm does not count yet. */
  readonly newQueues?: NewQuorumQueues;
  /** Runs on each new channel before anything is written. */
  readonly prepare?: (channel: ConfirmChannel) => Promise<unknown>;
  /** Whether closing the channel would cost something, although all that it wrote is confirmed. */
  readonly needsChannel?: () => boolean;
  /** Runs when a channel has closed. Those that it does not fail are sent again. */
  readonly onClosed?: (unconfirmed: readonly PendingPublish[]) => void;
}

/** Writes publishes in order, pipelined, on a confirm channel that it replaces whenever it is lost. */
export class PublishChannel {
  private waiting = new SequenceMap<PendingPublish>();
  /** Confirmed on `session`, whose broker may still forget their queue in a crash. */
  private readonly unsaved = new SequenceMap<PendingPublish>();
  private session: Connection | undefined;
  private wake: () => void = ignore;
  private serving = false;
  /** Writes on the open channel, unless the publish has to wait. */
  private writeAtOnce: ((publish: PendingPublish) => boolean) | undefined;

  constructor(
    private readonly sessions: ConnectionWaiter,
    private readonly closing: AbortSignal,
    private readonly hooks: PublishChannelHooks = {},
  ) {}

  add(publish: PendingPublish): void {
    if (this.waiting.size === 0 && this.writeAtOnce?.(publish)) return;
    publish.moveTo(this.waiting);
    if (this.serving) return this.wake();
    this.serving = true;
    void this.serve();
  }

  private async serve(): Promise<void> {
    for (let failures = 0; !this.closing.aborted;) {
      const startedAt = systemClock.monotonic();
      const isProgress = await this.sessions.run((session) => this.serveChannel(session)).catch(() => false);
      failures = isProgress || systemClock.monotonic() - startedAt > STABLE_AFTER ? 0 : failures + 1;
      if (failures > 1) await sleep(systemClock, backoff(failures - 1), this.closing);
    }
  }

  /** Resolves when the channel has closed: to true if it was spent, or that leads to a bad message, which then fails. */
  private async serveChannel(session: Connection): Promise<boolean> {
    if (session !== this.session) this.putFirst(this.unsaved.all());
    this.session = session;
    const raw = await session.openConfirmChannel();
    const channel = new ConfirmWriter(
      raw,
      () => this.wake(),
      (publish) => this.confirm(publish, session),
    );
    const rehearsal = new PublishProbe(session);
    const stopListening = session.onUnblocked(() => this.wake());
    const isSpent = this.spentCheck(channel, session);
    try {
      await this.hooks.prepare?.(raw);
      this.writeAtOnce = (publish): boolean =>
        isOpenTo(publish, channel, session) &&
        rehearsal.hasPassed(publish) &&
        !isSpent() &&
        channel.write(publish);
      while (!channel.closed && !isSpent()) {
        const doubtful = this.writeWaiting(session, channel, rehearsal);
        if (doubtful) await this.rehearse(doubtful, rehearsal);
        else await new Promise<void>((resolve) => (this.wake = resolve));
      }
      return !channel.closed || (channel.refusal !== undefined && channel.unconfirmed.size > 0);
    } finally {
      this.writeAtOnce = undefined;
      stopListening();
      rehearsal.close();
      if (!channel.closed) await closeChannel(raw);
      isolateFailedPublish(channel, session);
      const unconfirmed = channel.unconfirmed.all();
      this.hooks.onClosed?.(unconfirmed);
      this.putFirst(unconfirmed);
    }
  }

  private confirm(publish: PendingPublish, session: Connection): void {
    const { newQueues } = this.hooks;
    if (!newQueues || newQueues.areSaved) return publish.confirm();
    publish.moveTo(this.unsaved);
    newQueues.save(session).then(() => publish.confirm(), ignore);
  }

  /** Tells when a channel that may never stop nacking can be replaced at no cost. */
  private spentCheck(channel: ConfirmWriter, session: Connection): () => boolean {
    if (!keepsNackingAfterLeaderLoss(session)) return () => false;
    const openedAt = systemClock.monotonic();
    return () =>
      channel.hasNacked &&
      channel.unconfirmed.size === 0 &&
      systemClock.monotonic() - openedAt > RENEW_AFTER &&
      !this.hooks.needsChannel?.();
  }

  /** Stops at the first publish that needs a rehearsal, and returns it. */
  private writeWaiting(
    session: Connection,
    channel: ConfirmWriter,
    rehearsal: PublishProbe,
  ): PendingPublish | undefined {
    for (let publish; (publish = this.waiting.first());) {
      if (!isOpenTo(publish, channel, session)) break;
      if (!rehearsal.hasPassed(publish)) return publish;
      channel.write(publish);
    }
    return undefined;
  }

  private async rehearse(publish: PendingPublish, rehearsal: PublishProbe): Promise<void> {
    const refusal = await rehearsal.run(publish);
    if (!refusal) return;
    const { exchange } = publish.message;
    const refused = refusesExchange(refusal)
      ? this.waiting.all().filter(({ message }) => message.exchange === exchange)
      : [publish];
    for (const each of refused) each.fail(refusedPublish(each.message, refusal));
  }

  /** Puts what has to be sent again ahead of what still waits. */
  private putFirst(again: readonly PendingPublish[]): void {
    const inOrder = [...again, ...this.waiting.all()];
    this.waiting = new SequenceMap();
    for (const publish of inOrder) publish.moveTo(this.waiting);
  }
}

/** What is held back can still be reported as never sent. */
function isOpenTo(publish: PendingPublish, channel: ConfirmWriter, session: Connection): boolean {
  return channel.accepts(publish) && session.blocked === undefined;
}
