import { errorMessage, RabbitError } from '../util/errors.js';
import { backoff, ignore, sharedAbortController, sleep, unlessAborted } from '../util/async.js';
import type { QueuePlan } from '../topology/plan.js';
import type { Delivery, Subscription } from '../transport/transport.js';
import type { ConsumerStatus } from './consumer-events.js';
import { type ConsumerDependencies, reportWarning } from './consumer-dependencies.js';
import { ConsumerState } from './consumer-state.js';
import { Dispatcher } from './delivery/dispatcher.js';
import type { HandlerRouter } from './handlers/handler-router.js';
import { ConsumerRun } from './consumer-run.js';
import { StallDetector } from './stall-detector.js';
import { StandbyDetector } from './standby-detector.js';

/** A subscription that lasts this long resets the backoff between attempts to subscribe. */
const STABLE_AFTER = 1000;

/** Subscribes to one queue, subscribes again whenever the subscription is lost, and shuts down gracefully. */
export class QueueConsumer {
  private readonly shared: ConsumerState;
  private readonly stallDetector: StallDetector;
  private readonly standbyDetector: StandbyDetector | undefined;
  private readonly dispatcher: Dispatcher;
  private state: ConsumerStatus['state'] = 'starting';
  private reason: string | undefined;
  private run: ConsumerRun | undefined;

  constructor(
    readonly queue: QueuePlan,
    private readonly deps: ConsumerDependencies,
  ) {
    this.shared = new ConsumerState(queue, deps, () => this.stallDetector.changed());
    this.dispatcher = new Dispatcher(this.shared, deps);
    this.standbyDetector = queue.singleActiveConsumer
      ? new StandbyDetector(queue, deps.transport)
      : undefined;
    this.stallDetector = new StallDetector(this.shared, deps.transport.clock, {
      onStall: (reason): void =>
        deps.report(
          reason === undefined
            ? { type: 'consumer.started', queue: queue.key }
            : { type: 'consumer.stalled', queue: queue.key, reason },
        ),
      onPrefetchChange: (): void => this.resubscribe(),
    });
  }

  get router(): HandlerRouter {
    return this.shared.router;
  }

  status(): ConsumerStatus {
    const { inFlight, flow } = this.shared;
    const stall = this.stallDetector.reason;
    const activeState = stall === undefined ? this.state : 'stalled';
    return {
      queue: this.queue.key,
      state: flow.isSuspended && this.state !== 'stopped' ? 'paused' : activeState,
      reason: stall ?? this.reason,
      running: flow.running,
      waiting: inFlight.waiting,
      breaker: flow.breaker?.state,
      ...(this.standbyDetector && this.state === 'running' && { activity: this.standbyDetector.activity }),
    };
  }

  /** Resolves once subscribed. Rejects if the broker refuses the subscription, but keeps trying until stopped. */
  start(justDeclared: boolean): Promise<void> {
    if (this.shared.flow.isSuspended) this.endSuspension();
    const previous = this.run;
    if (previous && !previous.stop.signal.aborted)
      return this.state === 'running' ? Promise.resolve() : previous.subscribed.promise;
    const run = (this.run = new ConsumerRun(justDeclared));
    this.state = 'starting';
    run.finished = this.waitForPreviousRun(previous, run).then(() => this.consumeUntilStopped(run));
    // Do not make the caller wait for the previous run's handlers: they may be slow, and one may be the caller.
    if (this.shared.inFlight.attempts.size > 0) run.subscribed.resolve();
    return run.subscribed.promise;
  }

  /** Resolves once no more messages will start. It does not wait for running handlers, so a handler may await it. */
  async stop(state: 'paused' | 'stopped'): Promise<void> {
    this.stallDetector.stop();
    // Cancelling the last consumer of an auto-delete queue would delete the queue with its messages.
    if (state === 'paused' && this.queue.autoDelete && this.queue.consume.ack !== 'none')
      return this.suspend();
    const { run } = this;
    const isNew = this.state !== state;
    this.state = state;
    this.reason = undefined;
    run?.stop.abort();
    if (isNew) this.deps.report({ type: `consumer.${state}`, queue: this.queue.key });
    await run?.noNewMessages.promise;
  }

  /** Call after `stop`. Waits for running handlers until the deadline, then returns their messages to the broker. */
  async drained(deadline: AbortSignal): Promise<void> {
    const run = this.run;
    if (!run) return;
    const { inFlight, flow } = this.shared;
    const staysSubscribed = flow.isSuspended && !run.stop.signal.aborted;
    await unlessAborted(staysSubscribed ? inFlight.whenNoAttempts() : run.finished, deadline).catch(() => {
      // The consumer was resumed meanwhile. An abandoned message would now be neither run again nor requeued.
      if (staysSubscribed && !flow.isSuspended) return;
      const { size } = inFlight.attempts;
      const fate = staysSubscribed ? 'will run again on resume' : 'are returned to the broker';
      if (size > 0) this.warn(`${size} message(s) did not finish within shutdown.timeout, and ${fate}`);
      for (const attempt of inFlight.attempts.all()) attempt.abandon();
      if (staysSubscribed) return;
      flow.cancelWaiting();
      run.abandon.abort();
    });
  }

  /** Pauses without cancelling the subscription: no more messages start. */
  private suspend(): void {
    if (this.shared.flow.isSuspended || this.state === 'stopped') return;
    this.shared.flow.suspend();
    this.deps.report({ type: 'consumer.paused', queue: this.queue.key });
  }

  private endSuspension(): void {
    this.shared.flow.resume();
    if (this.state === 'running') this.markRunning(this.run!);
  }

  /**
   * Subscribes again by a pause and a resume, so running handlers finish and order is kept. The state stays `running`.
   */
  private resubscribe(): void {
    this.stallDetector.stop();
    this.run!.stop.abort();
    this.start(false).catch(ignore);
    this.state = 'running';
  }

  /**
   * The previous run must requeue its unstarted messages before the next subscribes, or they would lose their order.
   */
  private async waitForPreviousRun(previous: ConsumerRun | undefined, next: ConsumerRun): Promise<void> {
    if (!previous) return;
    await unlessAborted(previous.finished, next.stop.signal).catch(() =>
      previous.noNewMessages.promise.then(next.noNewMessages.resolve),
    );
    await unlessAborted(previous.finished, next.abandon.signal).catch(() => previous.abandon.abort());
  }

  private async consumeUntilStopped(run: ConsumerRun): Promise<void> {
    const { clock } = this.deps.transport;
    const stop = run.stop.signal;
    for (let failures = 1; !stop.aborted; failures++) {
      const startedAt = clock.monotonic();
      const reason = await this.consume(run).catch((error: unknown) => {
        const isTemporary = error instanceof RabbitError && error.code === 'CONNECTION_FAILED';
        if (!stop.aborted && !isTemporary) run.subscribed.reject(error);
        return errorMessage(error);
      });
      if (stop.aborted) break;
      // Report the loss again only if its reason has changed, as when the broker refuses the consumer after an outage.
      const isNew = reason !== this.reason;
      this.state = 'recovering';
      this.reason = reason;
      if (isNew) this.deps.report({ type: 'consumer.lost', queue: this.queue.key, reason });
      if (clock.monotonic() - startedAt > STABLE_AFTER) failures = 1;
      await sleep(clock, backoff(failures), stop);
    }
    run.subscribed.resolve();
    run.noNewMessages.resolve();
    await unlessAborted(this.shared.inFlight.whenEmpty(), run.abandon.signal).catch(ignore);
    this.shared.flow.cancelWaiting();
  }

  /** Consumes until the subscription is lost or shut down, and resolves to the reason. */
  private async consume(run: ConsumerRun): Promise<string> {
    const { transport } = this.deps;
    const { name, consume, parking, topology } = this.queue;
    const stop = run.stop.signal;
    const stopDeliveries = sharedAbortController();

    const isRepeat = !run.justDeclared;
    run.justDeclared = false;
    await this.resetOffsetsIfStreamDeleted(stop);
    await unlessAborted(transport.declare(isRepeat ? topology : parking, stop, { isRepeat }), stop);
    if (this.standbyDetector) await this.standbyDetector.beforeSubscribe(stop);
    const subscription = await transport.consume(
      {
        queue: name,
        prefetch: consume.ack === 'none' ? 'no-ack' : this.stallDetector.prefetch,
        offset: this.shared.streamOffsets?.resumeOffset(transport.clock.now()),
        onDelivery: (delivery) => this.onDelivery(delivery, stopDeliveries.signal),
      },
      stop,
    );
    this.standbyDetector?.onSubscribed();
    if (!stop.aborted) this.markRunning(run);

    const reason = await unlessAborted(subscription.lost, stop).catch(() =>
      this.shutDownSubscription(subscription, run, stopDeliveries),
    );
    this.stallDetector.stop();
    this.standbyDetector?.onUnsubscribed();
    const closed = subscription.close();
    this.releaseMessages(stopDeliveries, stop);
    await closed;
    return reason;
  }

  private async resetOffsetsIfStreamDeleted(stop: AbortSignal): Promise<void> {
    const { streamOffsets } = this.shared;
    if (!streamOffsets?.hasReceived) return;
    await unlessAborted(this.deps.transport.inspect(this.queue.name, stop), stop).catch((error: unknown) => {
      if (error instanceof RabbitError && error.code === 'REFUSED') streamOffsets.reset();
    });
  }

  private onDelivery(delivery: Delivery, stopSignal: AbortSignal): void {
    this.standbyDetector?.onDelivery();
    this.shared.inFlight.add();
    this.stallDetector.changed();
    this.dispatcher.dispatch(delivery, stopSignal).then(this.onFinished, (error: unknown) => {
      this.warn(`A message is left unsettled after an internal error: ${errorMessage(error)}`);
      this.onFinished();
    });
  }

  private readonly onFinished = (): void => {
    this.shared.inFlight.remove();
    this.stallDetector.changed();
  };

  warn(text: string): void {
    reportWarning(this.deps, this, text);
  }

  private markRunning(run: ConsumerRun): void {
    this.state = 'running';
    this.reason = undefined;
    run.subscribed.resolve();
    if (this.shared.flow.isSuspended) return;
    this.stallDetector.start();
    this.deps.report({ type: 'consumer.started', queue: this.queue.key });
  }

  private async shutDownSubscription(
    subscription: Subscription,
    run: ConsumerRun,
    stopDeliveries: AbortController,
  ): Promise<string> {
    const { singleActiveConsumer, autoDelete, consume } = this.queue;
    const abandon = run.abandon.signal;
    subscription.prepareToClose?.();
    // Cancelling would activate the standby consumer, or delete an auto-delete queue, while handlers are still running.
    const mayCancel = consume.ack === 'none' || !(singleActiveConsumer || autoDelete);
    const cancelled = mayCancel ? unlessAborted(subscription.cancel(), abandon).catch(ignore) : undefined;
    // With `ack: none`, messages still in transit must be handled, because the broker has already removed them.
    if (consume.ack === 'none') await cancelled;
    stopDeliveries.abort();
    this.shared.flow.prepareToStop();
    await cancelled;
    run.noNewMessages.resolve();
    await unlessAborted(Promise.race([this.shared.inFlight.whenEmpty(), subscription.lost]), abandon).catch(
      ignore,
    );
    return 'it was stopped';
  }

  /** Stops the work on unsettled messages when the channel closes, because the broker requeues them. */
  private releaseMessages(stopDeliveries: AbortController, stop: AbortSignal): void {
    this.shared.poisonDetector.noteOwnRequeue();
    if (this.queue.consume.ack === 'none') {
      // With `ack: none` only this process has the messages, so keep publishing their copies until the consumer stops.
      if (!stop.aborted)
        void unlessAborted(this.shared.inFlight.whenEmpty(), stop).catch(() => stopDeliveries.abort());
      return;
    }
    stopDeliveries.abort();
    this.shared.flow.cancelWaiting();
    for (const attempt of this.shared.inFlight.attempts.all()) attempt.interrupt();
  }
}
