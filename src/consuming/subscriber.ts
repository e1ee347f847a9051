import type { Topology } from '../topology/declaration.js';
import type { Delivery, Subscription } from '../transport/transport.js';
import { backoff, ignore, onAbort, sharedAbortController, sleep, unlessAborted } from '../util/async.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import type { ConsumerDependencies } from './consumer-dependencies.js';
import type { ConsumerRun } from './consumer-run.js';
import type { ConsumerState } from './consumer-state.js';
import { HandoverDetector } from './handover-detector.js';
import type { StandbyDetector } from './standby-detector.js';

/** A subscription that lasts this long resets the backoff between attempts to subscribe. */
const STABLE_AFTER = 1000;

const HANDED_OVER = 'its partition went to another instance';
const HANDLER_POLL_INTERVAL = 50;

/** A queue on the broker to consume: the configured queue itself, or one of its partitions. */
export interface SubscriberSource {
  readonly name: string;
  /** What to declare before subscribing again, in case the queue has been deleted. */
  readonly topology: Topology;
  /** The consumer's `x-priority`. Set only for a partition. */
  readonly priority?: number;
  readonly standbyDetector?: StandbyDetector;
}

export interface SubscriberListener {
  /** The prefetch count for the next subscription. */
  prefetch(): number;
  onSubscribed(): void;
  onUnsubscribed(): void;
  /** Called when a subscription has ended, or could not be made, and the run goes on. */
  onLost(): void;
  /** `stopSignal` aborts when the delivery's subscription ends. Resolves when the consumer is done with it. */
  onDelivery(delivery: Delivery, stopSignal: AbortSignal): Promise<void>;
}

/** Subscribes to one queue on the broker for one run, and subscribes again whenever the subscription is lost. */
export class Subscriber {
  isSubscribed = false;
  /** Why the subscription was lost, until there is a new one. */
  reason: string | undefined;

  constructor(
    private readonly source: SubscriberSource,
    private readonly run: ConsumerRun,
    private readonly shared: ConsumerState,
    private readonly deps: ConsumerDependencies,
    private readonly listener: SubscriberListener,
  ) {}

  async consumeUntilStopped(): Promise<void> {
    const { run } = this;
    const { clock } = this.deps.transport;
    const stop = run.stop.signal;
    for (let failures = 1, isRepeat = !run.justDeclared; !stop.aborted; failures++, isRepeat = true) {
      const startedAt = clock.monotonic();
      const reason = await this.consume(isRepeat).catch((error: unknown) => {
        const isTemporary = error instanceof RabbitError && error.code === 'CONNECTION_FAILED';
        if (!stop.aborted && !isTemporary) run.subscribed.reject(error);
        return errorMessage(error);
      });
      if (stop.aborted) break;
      if (reason === HANDED_OVER) continue;
      this.reason = reason;
      this.listener.onLost();
      if (clock.monotonic() - startedAt > STABLE_AFTER) failures = 1;
      await sleep(clock, backoff(failures), stop);
    }
  }

  /** Consumes until the subscription is lost or shut down, and resolves to the reason. */
  private async consume(isRepeat: boolean): Promise<string> {
    const { topology, standbyDetector } = this.source;
    const { parking, partitions } = this.shared.queue;
    const stop = this.run.stop.signal;
    const stopDeliveries = sharedAbortController();

    await this.resetOffsetsIfStreamDeleted(stop);
    await unlessAborted(this.deps.transport.declare(isRepeat ? topology : parking, stop, { isRepeat }), stop);
    if (standbyDetector) await standbyDetector.beforeSubscribe(stop);
    // All partitions stop at the same moment, since one that started a message later would skip a cancelled one.
    const stopListening = partitions ? onAbort(stop, () => stopDeliveries.abort()) : ignore;
    const handover = partitions ? this.detectHandover(stopDeliveries.signal) : undefined;
    const subscription = await this.subscribe(stopDeliveries.signal, handover).catch((error: unknown) => {
      stopListening();
      this.cancelWaitingIfLast();
      throw error;
    });
    standbyDetector?.onSubscribed();
    this.isSubscribed = true;
    this.reason = undefined;
    if (!stop.aborted) this.listener.onSubscribed();

    const ended = handover
      ? Promise.race([subscription.lost, handover.detected.then(() => HANDED_OVER)])
      : subscription.lost;
    const reason = await unlessAborted(ended, stop).catch(() => this.shutDown(subscription, stopDeliveries));
    if (reason === HANDED_OVER) {
      subscription.prepareToClose?.();
      stopDeliveries.abort();
      // A message that was waiting for its turn may just have started.
      while (this.hasAttempts(stopDeliveries.signal) && !this.run.abandon.signal.aborted)
        await sleep(this.deps.transport.clock, HANDLER_POLL_INTERVAL);
    }
    stopListening();
    this.isSubscribed = false;
    this.listener.onUnsubscribed();
    standbyDetector?.onUnsubscribed();
    const closed = subscription.close();
    this.releaseMessages(stopDeliveries, stop);
    await closed;
    return reason;
  }

  private subscribe(stopDeliveries: AbortSignal, handover?: HandoverDetector): Promise<Subscription> {
    const { transport } = this.deps;
    const { name, priority, standbyDetector } = this.source;
    const { queue, streamOffsets } = this.shared;
    this.run.subscriptions += 1;
    return transport.consume(
      {
        queue: name,
        priority,
        prefetch: queue.consume.ack === 'none' ? 'no-ack' : this.listener.prefetch(),
        offset: streamOffsets?.resumeOffset(transport.clock.now()),
        onDelivery: (delivery): void => {
          standbyDetector?.onDelivery();
          const finished = this.listener.onDelivery(delivery, stopDeliveries);
          if (!handover) return;
          handover.onDelivery();
          void finished.then(() => {
            handover.onFinished();
            standbyDetector?.onFinished(!stopDeliveries.aborted);
          });
        },
      },
      this.run.stop.signal,
    );
  }

  private detectHandover(signal: AbortSignal): HandoverDetector {
    // A handler that ignores its timeout is no longer an attempt, but its key must not start on another instance.
    const isBusy = (): boolean => this.hasAttempts(signal) || this.shared.overdue.keyHolders.length > 0;
    const subscription = { name: this.source.name, prefetch: this.listener.prefetch(), signal, isBusy };
    return new HandoverDetector(subscription, this.deps.transport);
  }

  private hasAttempts(stopDeliveries: AbortSignal): boolean {
    return this.shared.inFlight.attempts.all().some(({ incoming }) => incoming.stopSignal === stopDeliveries);
  }

  private async resetOffsetsIfStreamDeleted(stop: AbortSignal): Promise<void> {
    const { streamOffsets } = this.shared;
    if (!streamOffsets?.hasReceived) return;
    await unlessAborted(this.deps.transport.inspect(this.source.name, stop), stop).catch((error: unknown) => {
      if (error instanceof RabbitError && error.code === 'REFUSED') streamOffsets.reset();
    });
  }

  private async shutDown(subscription: Subscription, stopDeliveries: AbortController): Promise<string> {
    const { run } = this;
    const { queue, flow, inFlight, overdue } = this.shared;
    const { singleActiveConsumer, autoDelete, consume } = queue;
    const abandon = run.abandon.signal;
    subscription.prepareToClose?.();
    // Cancelling would activate the standby consumer, or delete an auto-delete queue, while handlers are still running.
    const mayCancel = consume.ack === 'none' || !(singleActiveConsumer || autoDelete);
    const cancelled = mayCancel ? unlessAborted(subscription.cancel(), abandon).catch(ignore) : undefined;
    // With `ack: none`, messages still in transit must be handled, because the broker has already removed them.
    if (consume.ack === 'none') await cancelled;
    stopDeliveries.abort();
    // Only the first partition does this: a second call would cancel the partial batches that the first has started.
    if (!run.isShuttingDown) flow.prepareToStop();
    run.isShuttingDown = true;
    // A stopped consumer does not reclaim slots, so a partial batch could wait for an overdue handler's without end.
    const stopListening = overdue.onSlotHeld(() => flow.slots.cancelWaiting());
    await cancelled;
    run.noNewMessages.resolve();
    await unlessAborted(Promise.race([inFlight.whenEmpty(), subscription.lost]), abandon).catch(ignore);
    stopListening();
    return 'it was stopped';
  }

  /** Stops the work on unsettled messages when the channel closes, because the broker requeues them. */
  private releaseMessages(stopDeliveries: AbortController, stop: AbortSignal): void {
    const { queue, poisonDetector, inFlight } = this.shared;
    poisonDetector.noteOwnRequeue();
    if (queue.consume.ack === 'none') {
      // With `ack: none` only this process has the messages, so keep publishing their copies until the consumer stops.
      if (!stop.aborted) void unlessAborted(inFlight.whenEmpty(), stop).catch(() => stopDeliveries.abort());
      return;
    }
    stopDeliveries.abort();
    this.cancelWaitingIfLast();
    for (const attempt of inFlight.attempts.all())
      if (!queue.partitions || attempt.incoming.stopSignal === stopDeliveries.signal) attempt.interrupt();
  }

  /**
   * Partitions share their flow control. While another one is subscribed, the messages of a lost one keep waiting, and
   * find at their turn that the broker has taken them back.
   */
  private cancelWaitingIfLast(): void {
    const { queue, flow } = this.shared;
    if (--this.run.subscriptions === 0 && queue.consume.ack !== 'none') flow.cancelWaiting();
  }
}
