import type { ConfirmChannel } from 'amqplib';
import { systemClock } from '../message/clock.js';
import { Roll } from '../message/roll.js';
import { backoff, ignore, sleep } from '../message/waiting.js';
import type { PendingPublish } from './backlog.js';
import { ConfirmedChannel } from './confirmed-channel.js';
import { refusedPublish, refusesExchange } from './refusals.js';
import { Rehearsal } from './rehearsal.js';
import { closeChannel, type Session, STABLE_AFTER } from './session.js';
import type { SessionGate } from './session-gate.js';

export interface LineHooks {
  /** Runs on each new channel before anything is written. */
  readonly prepare?: (channel: ConfirmChannel) => Promise<unknown>;
  /** Runs when a channel has closed. Those that it does not fail are sent again. */
  readonly onClosed?: (unconfirmed: readonly PendingPublish[]) => void;
}

/** Writes publishes in order, pipelined, on a confirm channel that it replaces whenever it is lost. */
export class PublishLine {
  private waiting = new Roll<PendingPublish>();
  private wake: () => void = ignore;
  private serving = false;
  /** Writes on the open channel, unless the publish has to wait. */
  private writeAtOnce: ((publish: PendingPublish) => boolean) | undefined;

  constructor(
    private readonly sessions: SessionGate,
    private readonly closing: AbortSignal,
    private readonly hooks: LineHooks = {},
  ) {}

  add(publish: PendingPublish): void {
    if (this.waiting.size === 0 && this.writeAtOnce?.(publish)) return;
    publish.join(this.waiting);
    if (this.serving) return this.wake();
    this.serving = true;
    void this.serve();
  }

  private async serve(): Promise<void> {
    for (let failures = 0; !this.closing.aborted;) {
      const startedAt = systemClock.monotonic();
      const hasLead = await this.sessions.run((session) => this.serveChannel(session)).catch(() => false);
      failures = hasLead || systemClock.monotonic() - startedAt > STABLE_AFTER ? 0 : failures + 1;
      if (failures > 1) await sleep(systemClock, backoff(failures - 1), this.closing);
    }
  }

  /** Resolves when the channel has closed: to true if that leads to a bad message, which then fails for good. */
  private async serveChannel(session: Session): Promise<boolean> {
    const raw = await session.openConfirmChannel();
    const channel = new ConfirmedChannel(raw, () => this.wake());
    const rehearsal = new Rehearsal(session);
    const stopListening = session.onUnblocked(() => this.wake());
    try {
      await this.hooks.prepare?.(raw);
      this.writeAtOnce = (publish): boolean =>
        isOpenTo(publish, channel, session) && rehearsal.hasCleared(publish) && channel.write(publish);
      while (!channel.closed) {
        const doubtful = this.writeWaiting(session, channel, rehearsal);
        if (doubtful) await this.rehearse(doubtful, rehearsal);
        else await new Promise<void>((resolve) => (this.wake = resolve));
      }
      return channel.refusal !== undefined && channel.unconfirmed.size > 0;
    } finally {
      this.writeAtOnce = undefined;
      stopListening();
      rehearsal.close();
      if (!channel.closed) await closeChannel(raw);
      blame(channel, session);
      this.takeBack(channel.unconfirmed.all());
    }
  }

  /** Stops at the first publish that needs a rehearsal, and returns it. */
  private writeWaiting(
    session: Session,
    channel: ConfirmedChannel,
    rehearsal: Rehearsal,
  ): PendingPublish | undefined {
    for (let publish; (publish = this.waiting.first());) {
      if (!isOpenTo(publish, channel, session)) break;
      if (!rehearsal.hasCleared(publish)) return publish;
      channel.write(publish);
    }
    return undefined;
  }

  private async rehearse(publish: PendingPublish, rehearsal: Rehearsal): Promise<void> {
    const refusal = await rehearsal.run(publish);
    if (!refusal) return;
    const { exchange } = publish.message;
    const refused = refusesExchange(refusal)
      ? this.waiting.all().filter(({ message }) => message.exchange === exchange)
      : [publish];
    for (const each of refused) each.fail(refusedPublish(each.message, refusal));
  }

  /** Puts what a closed channel left unconfirmed ahead of what still waits. */
  private takeBack(unconfirmed: readonly PendingPublish[]): void {
    this.hooks.onClosed?.(unconfirmed);
    const inOrder = [...unconfirmed, ...this.waiting.all()];
    this.waiting = new Roll();
    for (const publish of inOrder) publish.join(this.waiting);
  }
}

/** What is held back can still be reported as never sent. */
function isOpenTo(publish: PendingPublish, channel: ConfirmedChannel, session: Session): boolean {
  return channel.accepts(publish) && session.blocked === undefined;
}

/**
 * The broker does not say which message made it close a channel or a connection. Suspects are rehearsed, and
 * after a second time each goes alone, so that no message can keep its neighbours from getting through.
 */
function blame({ unconfirmed, refusal: ofChannel }: ConfirmedChannel, session: Session): void {
  const refusal = ofChannel ?? session.refusal;
  if (!refusal) return;
  const lone = unconfirmed.lone();
  // A connection has other channels, so it takes more than one coincidence.
  if (lone && (ofChannel ?? lone.goesAlone)) lone.fail(refusedPublish(lone.message, refusal));
  for (const publish of unconfirmed.all()) publish.suspicions += 1;
}
