import type { ConfirmChannel } from 'amqplib';
import { refusedPublish, refusesExchange } from '../../transport/broker-errors.js';
import type { PendingPublish } from '../../transport/publish-buffer.js';
import { backoff, type Deferred, deferred, ignore, sleep } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import { SequenceMap } from '../../util/sequence-map.js';
import { keepsNackingAfterLeaderLoss } from '../connection/broker-version.js';
import { closeChannel, type Connection, STABLE_AFTER } from '../connection/connection.js';
import type { ConnectionWaiter } from '../connection/connection-waiter.js';
import type { NewQuorumQueues } from '../topology/new-quorum-queues.js';
import { ConfirmWriter } from './confirm-writer.js';
import { isolateFailedPublish } from './isolate-failed-publish.js';
import { PublishProbe } from './publish-probe.js';

/** The minimum age of a channel that is replaced after a nack. Otherwise a full queue would cause constant churn. */
const MIN_AGE_TO_REPLACE = 200;

export interface PublishChannelHooks {
  /** Confirms are held back until the broker has saved these queues to disk. */
  readonly newQueues?: NewQuorumQueues;
  /** Runs on each new channel before anything is written. */
  readonly prepare?: (channel: ConfirmChannel) => Promise<unknown>;
  /** Whether the channel must stay open although all its messages are confirmed, as when an RPC reply is due. */
  readonly needsChannel?: () => boolean;
  /** Runs when a channel has closed. The unconfirmed publishes that it does not fail are sent again. */
  readonly onClosed?: (unconfirmed: readonly PendingPublish[]) => void;
}

interface Open {
  readonly name: 'open';
  readonly connection: Connection;
  readonly writer: ConfirmWriter;
  readonly probe: PublishProbe;
  /** From this time on, a nack may get the channel replaced. Infinity on brokers where that is never needed. */
  readonly replaceableAt: number;
  /** Resolved to wake the write loop: a publish was added, or the channel has drained, unblocked or closed. */
  changed: Deferred<void>;
}

/** `idle` lasts until the first publish. After that, the state alternates between `opening` and `open`. */
type State = { readonly name: 'idle' | 'opening' } | Open;

/** Writes publishes in order on a confirm channel. If it closes, opens another and resends the unconfirmed ones. */
export class PublishChannel {
  private state: State = { name: 'idle' };
  private waiting = new SequenceMap<PendingPublish>();
  /** Confirmed on `lastConnection`, but a broker crash could still lose them, as a new quorum queue is not saved. */
  private readonly unsaved = new SequenceMap<PendingPublish>();
  private lastConnection: Connection | undefined;

  constructor(
    private readonly connections: ConnectionWaiter,
    private readonly closing: AbortSignal,
    private readonly hooks: PublishChannelHooks = {},
  ) {}

  add(publish: PendingPublish): void {
    const { state } = this;
    if (state.name === 'open' && this.waiting.size === 0 && this.tryWrite(publish, state)) return;
    publish.moveTo(this.waiting);
    if (state.name === 'idle') void this.keepOpen();
    else this.wake();
  }

  private tryWrite(publish: PendingPublish, open: Open): boolean {
    if (!canWrite(publish, open) || !open.probe.hasPassed(publish) || this.shouldReplace(open)) return false;
    return open.writer.write(publish);
  }

  private wake(): void {
    if (this.state.name === 'open') this.state.changed.resolve();
  }

  private async keepOpen(): Promise<void> {
    this.state = { name: 'opening' };
    for (let failures = 0; !this.closing.aborted;) {
      const startedAt = systemClock.monotonic();
      const isProgress = await this.connections.run((next) => this.useChannel(next)).catch(() => false);
      failures = isProgress || systemClock.monotonic() - startedAt > STABLE_AFTER ? 0 : failures + 1;
      if (failures > 1) await sleep(systemClock, backoff(failures - 1), this.closing);
    }
  }

  /** Writes on a new channel until it closes. Resolves to true if we replaced it, or a bad message closed it. */
  private async useChannel(connection: Connection): Promise<boolean> {
    if (connection !== this.lastConnection) this.resendFirst(this.unsaved.all());
    this.lastConnection = connection;
    const channel = await connection.openConfirmChannel();
    const wake = (): void => this.wake();
    const writer = new ConfirmWriter(channel, wake, (publish) => this.confirm(publish, connection));
    const probe = new PublishProbe(connection);
    const minAge = keepsNackingAfterLeaderLoss(connection) ? MIN_AGE_TO_REPLACE : Infinity;
    const replaceableAt = systemClock.monotonic() + minAge;
    const open: Open = { name: 'open', connection, writer, probe, replaceableAt, changed: deferred() };
    const stopListening = connection.onUnblocked(wake);
    try {
      await this.hooks.prepare?.(channel);
      this.state = open;
      while (!writer.closed && !this.shouldReplace(open)) {
        const unprobed = this.writeWaiting(open);
        open.changed = deferred();
        await (unprobed ? this.runProbe(unprobed, probe) : open.changed.promise);
      }
      return !writer.closed || (writer.refusal !== undefined && writer.unconfirmed.size > 0);
    } finally {
      this.state = { name: 'opening' };
      stopListening();
      probe.close();
      if (!writer.closed) await closeChannel(channel);
      isolateFailedPublish(writer, connection);
      const unconfirmed = writer.unconfirmed.all();
      this.hooks.onClosed?.(unconfirmed);
      this.resendFirst(unconfirmed);
    }
  }

  private confirm(publish: PendingPublish, connection: Connection): void {
    const { newQueues } = this.hooks;
    if (!newQueues || newQueues.areSaved) return publish.confirm();
    publish.moveTo(this.unsaved);
    newQueues.save(connection).then(() => publish.confirm(), ignore);
  }

  /** On old brokers a channel can keep nacking after a leader change, so replace it as soon as it is not in use. */
  private shouldReplace({ writer, replaceableAt }: Open): boolean {
    return (
      writer.hasNacked &&
      writer.unconfirmed.size === 0 &&
      systemClock.monotonic() > replaceableAt &&
      !this.hooks.needsChannel?.()
    );
  }

  /** Writes the waiting publishes in order. Stops at the first one that must be probed, and returns it. */
  private writeWaiting(open: Open): PendingPublish | undefined {
    for (let publish; (publish = this.waiting.first()) && canWrite(publish, open);) {
      if (!open.probe.hasPassed(publish)) return publish;
      open.writer.write(publish);
    }
    return undefined;
  }

  private async runProbe(publish: PendingPublish, probe: PublishProbe): Promise<void> {
    const refusal = await probe.run(publish);
    if (!refusal) return;
    const { exchange } = publish.message;
    const refused = refusesExchange(refusal)
      ? this.waiting.all().filter(({ message }) => message.exchange === exchange)
      : [publish];
    for (const each of refused) each.fail(refusedPublish(each.message, refusal));
  }

  private resendFirst(again: readonly PendingPublish[]): void {
    const inOrder = [...again, ...this.waiting.all()];
    this.waiting = new SequenceMap();
    for (const publish of inOrder) publish.moveTo(this.waiting);
  }
}

/** Nothing is written to a blocked connection, so a publish that times out can be reported as `NOT_SENT`. */
function canWrite(publish: PendingPublish, { writer, connection }: Open): boolean {
  return writer.accepts(publish) && connection.blocked === undefined;
}
