import { errorMessage } from '../util/errors.js';
import { ignore, unlessAborted } from '../util/async.js';
import type { QueuePlan } from '../topology/plan.js';
import type { Delivery, Transport } from '../transport/transport.js';
import type { ConsumerStatus } from './consumer-events.js';
import { type ConsumerDependencies, reportWarning } from './consumer-dependencies.js';
import { ConsumerState } from './consumer-state.js';
import { Dispatcher } from './delivery/dispatcher.js';
import type { HandlerRouter } from './handlers/handler-router.js';
import { ConsumerRun } from './consumer-run.js';
import { partitionPriorities } from './partition-priorities.js';
import { StallDetector } from './stall-detector.js';
import { StandbyDetector } from './standby-detector.js';
import { Subscriber, type SubscriberListener, type SubscriberSource } from './subscriber.js';

const PARTITIONS_DO_NOT_SPREAD =
  'RabbitMQ 3 cannot hand a partition to another instance by priority. Each key stays in order and failover works, ' +
  'but the instance that subscribed first handles all partitions. Upgrade to RabbitMQ 4 to spread them';

/** Starts, pauses and gracefully stops the consumer of one queue. It has a subscriber for each partition, or just one. */
export class QueueConsumer {
  private readonly shared: ConsumerState;
  private readonly stallDetector: StallDetector;
  private readonly sources: readonly SubscriberSource[];
  private readonly dispatcher: Dispatcher;
  private state: ConsumerStatus['state'] = 'starting';
  private reason: string | undefined;
  private run: ConsumerRun | undefined;
  private subscribers: readonly Subscriber[] = [];

  constructor(
    readonly queue: QueuePlan,
    private readonly deps: ConsumerDependencies,
  ) {
    this.shared = new ConsumerState(queue, deps, () => this.stallDetector.changed());
    this.dispatcher = new Dispatcher(this.shared, deps);
    this.sources = sourcesOf(queue, deps.transport);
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
      ...this.activityStatus(),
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
    const listener: SubscriberListener = {
      prefetch: () => this.stallDetector.prefetch,
      onSubscribed: () => this.onSubscribed(run),
      onUnsubscribed: () => this.stallDetector.stop(),
      onLost: () => this.onLost(),
      onDelivery: (delivery, stopSignal) => this.onDelivery(delivery, stopSignal),
    };
    this.subscribers = this.sources.map(
      (source) => new Subscriber(source, run, this.shared, this.deps, listener),
    );
    await Promise.all(this.subscribers.map((subscriber) => subscriber.consumeUntilStopped()));
    run.subscribed.resolve();
    run.noNewMessages.resolve();
    await unlessAborted(this.shared.inFlight.whenEmpty(), run.abandon.signal).catch(ignore);
    this.shared.flow.cancelWaiting();
  }

  private onSubscribed(run: ConsumerRun): void {
    if (!this.subscribers.every(({ isSubscribed }) => isSubscribed)) return;
    this.markRunning(run);
    if (this.queue.partitions && this.deps.transport.ignoresConsumerPriority)
      this.shared.republisher.warnOnce('priority', PARTITIONS_DO_NOT_SPREAD);
  }

  private onLost(): void {
    const reason = this.subscribers.find((each) => each.reason !== undefined)!.reason!;
    // Report the loss again only if its reason has changed, as when the broker refuses the consumer after an outage.
    const isNew = reason !== this.reason;
    this.state = 'recovering';
    this.reason = reason;
    if (isNew) this.deps.report({ type: 'consumer.lost', queue: this.queue.key, reason });
  }

  private onDelivery(delivery: Delivery, stopSignal: AbortSignal): Promise<void> {
    this.shared.inFlight.add();
    this.stallDetector.changed();
    return this.dispatcher.dispatch(delivery, stopSignal).then(this.onFinished, (error: unknown) => {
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

  private activityStatus(): Pick<ConsumerStatus, 'activity' | 'partitions'> {
    const { partitions: count } = this.queue;
    const isRunning = this.state === 'running';
    if (count === undefined) {
      const detector = this.sources[0]!.standbyDetector;
      return detector && isRunning ? { activity: detector.activity } : {};
    }
    const subscribed = this.subscribers.flatMap(({ isSubscribed }, index) => (isSubscribed ? index : []));
    const active = subscribed.filter((index) => this.sources[index]!.standbyDetector?.activity === 'active');
    return {
      ...(isRunning && { activity: active.length > 0 ? 'active' : 'unknown' }),
      partitions: { count, subscribed: subscribed.length, active },
    };
  }
}

function sourcesOf(queue: QueuePlan, transport: Transport): SubscriberSource[] {
  const { name, topology, singleActiveConsumer, partitionQueues } = queue;
  const detector = (): StandbyDetector => new StandbyDetector(queue, transport);
  if (!queue.partitions)
    return [{ name, topology, ...(singleActiveConsumer && { standbyDetector: detector() }) }];
  return partitionPriorities(queue.partitions).map((priority, index) => ({
    ...partitionQueues[index]!,
    priority,
    standbyDetector: detector(),
  }));
}
