import type { ConfirmChannel } from 'amqplib';
import { systemClock } from '../message/clock.js';
import { backoff, ignore, sleep } from '../message/waiting.js';
import type { PendingPublish } from './backlog.js';
import { ConfirmedChannel } from './confirmed-channel.js';
import { NOT_FOUND, refusedPublish } from './refusals.js';
import { Rehearsal } from './rehearsal.js';
import type { Session } from './session.js';
import type { SessionGate } from './session-gate.js';

export interface LineHooks {
  /** Runs on each new channel before anything is written. */
  readonly prepare?: (channel: ConfirmChannel) => Promise<unknown>;
  /** Runs when a channel has closed. Those that it does not fail are sent again. */
  readonly onClosed?: (unconfirmed: ReadonlySet<PendingPublish>) => void;
}

/** Writes publishes in order, pipelined, on a confirm channel that it replaces whenever it is lost. */
export class PublishLine {
  private waiting = new Set<PendingPublish>();
  private wake: () => void = ignore;
  private serving = false;

  constructor(
    private readonly sessions: SessionGate,
    private readonly closing: AbortSignal,
    private readonly hooks: LineHooks = {},
  ) {}

  add(publish: PendingPublish): void {
    publish.join(this.waiting);
    if (this.serving) return this.wake();
    this.serving = true;
    void this.serve();
  }

  private async serve(): Promise<void> {
    for (let failures = 0; !this.closing.aborted;) {
      const startedAt = systemClock.monotonic();
      await this.sessions.run((session) => this.serveChannel(session)).catch(ignore);
      failures = systemClock.monotonic() - startedAt < 1000 ? failures + 1 : 0;
      if (failures > 1) await sleep(systemClock, backoff(failures - 1), this.closing);
    }
  }

  private async serveChannel(session: Session): Promise<void> {
    const raw = await session.openConfirmChannel();
    const channel = new ConfirmedChannel(raw, () => this.wake());
    const rehearsal = new Rehearsal(session);
    const stopListening = session.onUnblocked(() => this.wake());
    try {
      await this.hooks.prepare?.(raw);
      while (channel.state !== 'closed') {
        const doubtful = this.writeWaiting(session, channel, rehearsal);
        if (doubtful) await this.rehearse(doubtful, rehearsal);
        else await new Promise<void>((resolve) => (this.wake = resolve));
      }
    } finally {
      stopListening();
      rehearsal.close();
      if (channel.state !== 'closed') await raw.close().catch(ignore);
      this.takeBack(channel);
    }
  }

  /** Stops at the first publish that needs a rehearsal, and returns it. */
  private writeWaiting(
    session: Session,
    channel: ConfirmedChannel,
    rehearsal: Rehearsal,
  ): PendingPublish | undefined {
    for (const publish of this.waiting) {
      // What is held back here can still be reported as never sent.
      if (channel.state !== 'writable' || session.blocked !== undefined) break;
      if (!rehearsal.hasCleared(publish)) return publish;
      channel.write(publish);
    }
    return undefined;
  }

  private async rehearse(publish: PendingPublish, rehearsal: Rehearsal): Promise<void> {
    const refusal = await rehearsal.run(publish);
    if (!refusal) return;
    const { exchange } = publish.message;
    const refused =
      refusal.code === NOT_FOUND
        ? [...this.waiting].filter(({ message }) => message.exchange === exchange)
        : [publish];
    for (const each of refused) each.fail(refusedPublish(each.message, refusal));
  }

  /** Puts what a closed channel left unconfirmed ahead of what still waits. */
  private takeBack({ unconfirmed, refusal }: ConfirmedChannel): void {
    if (refusal) for (const publish of unconfirmed) publish.suspect = true;
    this.hooks.onClosed?.(unconfirmed);
    const inOrder = [...unconfirmed, ...this.waiting];
    this.waiting = new Set();
    for (const publish of inOrder) publish.join(this.waiting);
  }
}
