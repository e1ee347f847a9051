import { messageOf, RabbitError } from '../message/errors.js';
import { backoff, deferred, ignore, sharedAbort, sleep, unlessAborted } from '../message/waiting.js';
import type { QueuePlan } from '../topology/plan.js';
import type { Delivery, Subscription } from '../transport/transport.js';
import type { ConsumerStatus } from './consumer-events.js';
import { type ConsumerParts, warn } from './consumer-parts.js';
import { Dispatcher } from './dispatcher.js';
import type { Routes } from './routes.js';
import { Workload } from './workload.js';

/** A subscription that lasts this long ends a run of failures. */
const STABLE_AFTER = 1000;

/** From one start of a consumer to its next stop. */
class Shift {
  /** Fires when it is asked to stop. */
  readonly stop = new AbortController();
  /** Fires when its handlers are waited for no longer. */
  readonly abandon = new AbortController();
  readonly subscribed = deferred();
  /** No further message will start. */
  readonly quiet = deferred();
  over: Promise<void> = Promise.resolve();

  /** `justDeclared` holds at start-up. At any later time, the queue may have expired or been deleted. */
  constructor(public justDeclared: boolean) {}
}

/** Keeps one subscription to one queue alive, whatever ends it, and winds it down when asked. */
export class QueueConsumer {
  private readonly workload = new Workload();
  private readonly dispatcher: Dispatcher;
  private state: ConsumerStatus['state'] = 'starting';
  private reason: string | undefined;
  private shift: Shift | undefined;

  constructor(
    readonly queue: QueuePlan,
    private readonly parts: ConsumerParts,
  ) {
    this.dispatcher = new Dispatcher(queue, parts, this.workload);
  }

  get routes(): Routes {
    return this.dispatcher.routes;
  }

  status(): ConsumerStatus {
    const { state, reason, workload } = this;
    const { breaker, running } = this.dispatcher.flow.gates;
    return {
      queue: this.queue.key,
      state,
      reason,
      running,
      waiting: workload.waiting,
      breaker: breaker?.state,
    };
  }

  /** Resolves once it consumes. Rejects with the first refusal, but keeps trying until it is stopped. */
  start(justDeclared: boolean): Promise<void> {
    const previous = this.shift;
    if (previous && !previous.stop.signal.aborted)
      return this.state === 'running' ? Promise.resolve() : previous.subscribed.promise;
    const shift = (this.shift = new Shift(justDeclared));
    this.state = 'starting';
    shift.over = this.relieve(previous, shift).then(() => this.work(shift));
    // The handlers that it has to wait for may take long, and one of them may be the caller.
    if (this.workload.attempts.size > 0) shift.subscribed.resolve();
    return shift.subscribed.promise;
  }

  /** Resolves once no further message will start, so a handler may await it. Running handlers go on. */
  async stop(state: 'paused' | 'stopped'): Promise<void> {
    const { shift } = this;
    const isNews = this.state !== state;
    this.state = state;
    this.reason = undefined;
    shift?.stop.abort();
    if (isNews) this.parts.report({ type: `consumer.${state}`, queue: this.queue.key });
    await shift?.quiet.promise;
  }

  /** After `stop`: waits for running handlers until the deadline, and then gives their messages back. */
  async drained(deadline: AbortSignal): Promise<void> {
    const shift = this.shift;
    if (!shift) return;
    await unlessAborted(shift.over, deadline).catch(() => {
      const { size } = this.workload.attempts;
      if (size > 0)
        warn(this.parts, this, `${size} unfinished at shutdown.timeout, and given back to the broker`);
      for (const attempt of this.workload.attempts.all()) attempt.abandon();
      this.dispatcher.flow.dismiss();
      shift.abandon.abort();
    });
  }

  /** What the last shift has not started goes back first, or it would lose its place. */
  private async relieve(previous: Shift | undefined, next: Shift): Promise<void> {
    if (!previous) return;
    await unlessAborted(previous.over, next.stop.signal).catch(() =>
      previous.quiet.promise.then(next.quiet.resolve),
    );
    await unlessAborted(previous.over, next.abandon.signal).catch(() => previous.abandon.abort());
  }

  private async work(shift: Shift): Promise<void> {
    const { clock } = this.parts.transport;
    const stop = shift.stop.signal;
    for (let failures = 1; !stop.aborted; failures++) {
      const startedAt = clock.monotonic();
      const reason = await this.consume(shift).catch((error: unknown) => {
        const mayPass = error instanceof RabbitError && error.code === 'CONNECTION_FAILED';
        if (!stop.aborted && !mayPass) shift.subscribed.reject(error);
        return messageOf(error);
      });
      if (stop.aborted) break;
      // A new reason is news, as when the broker refuses it after an outage.
      const isNews = reason !== this.reason;
      this.state = 'recovering';
      this.reason = reason;
      if (isNews) this.parts.report({ type: 'consumer.lost', queue: this.queue.key, reason });
      if (clock.monotonic() - startedAt > STABLE_AFTER) failures = 1;
      await sleep(clock, backoff(failures), stop);
    }
    shift.subscribed.resolve();
    shift.quiet.resolve();
    await unlessAborted(this.workload.empty(), shift.abandon.signal).catch(ignore);
    this.dispatcher.flow.dismiss();
  }

  /** Consumes until the subscription is lost or wound down, and resolves to the reason. */
  private async consume(shift: Shift): Promise<string> {
    const { transport } = this.parts;
    const { name, consume, parking, topology } = this.queue;
    const stop = shift.stop.signal;
    const leaving = sharedAbort();

    const isRepeat = !shift.justDeclared;
    shift.justDeclared = false;
    await this.noticeDeletedStream(stop);
    await unlessAborted(transport.declare(isRepeat ? topology : parking, stop, { isRepeat }), stop);
    const subscription = await transport.consume(
      {
        queue: name,
        prefetch: consume.ack === 'none' ? 'no-ack' : consume.prefetch,
        offset: this.dispatcher.position?.resumeAt(transport.clock.now()),
        onDelivery: (delivery) => this.take(delivery, leaving.signal),
      },
      stop,
    );
    if (!stop.aborted) this.running(shift);

    const reason = await unlessAborted(subscription.lost, stop).catch(() =>
      this.windDown(subscription, shift, leaving),
    );
    const closed = subscription.close();
    this.letGo(leaving, stop);
    await closed;
    return reason;
  }

  private async noticeDeletedStream(stop: AbortSignal): Promise<void> {
    const { position } = this.dispatcher;
    if (!position?.hasBegun) return;
    await unlessAborted(this.parts.transport.inspect(this.queue.name, stop), stop).catch((error: unknown) => {
      if (error instanceof RabbitError && error.code === 'REFUSED') position.startOver();
    });
  }

  private take(delivery: Delivery, leaving: AbortSignal): void {
    this.workload.add();
    this.dispatcher.dispatch(delivery, leaving).then(this.workload.remove, (error: unknown) => {
      warn(this.parts, this, `A message is left unsettled after an internal error: ${messageOf(error)}`);
      this.workload.remove();
    });
  }

  private running(shift: Shift): void {
    this.state = 'running';
    this.reason = undefined;
    shift.subscribed.resolve();
    this.parts.report({ type: 'consumer.started', queue: this.queue.key });
  }

  private async windDown(
    subscription: Subscription,
    shift: Shift,
    leaving: AbortController,
  ): Promise<string> {
    const { singleActiveConsumer, autoDelete, consume } = this.queue;
    const abandon = shift.abandon.signal;
    subscription.prepareToClose?.();
    // A cancel would start the standby consumer, or delete the queue, while our messages are still running.
    const mayCancel = consume.ack === 'none' || !(singleActiveConsumer || autoDelete);
    const cancelled = mayCancel ? unlessAborted(subscription.cancel(), abandon).catch(ignore) : undefined;
    // Without acks, what is still on its way has to be handled, since the broker has forgotten it.
    if (consume.ack === 'none') await cancelled;
    leaving.abort();
    this.dispatcher.flow.windDown();
    await cancelled;
    shift.quiet.resolve();
    await unlessAborted(Promise.race([this.workload.empty(), subscription.lost]), abandon).catch(ignore);
    return 'it was stopped';
  }

  /** The channel is closing, and the broker takes back all that is unsettled. */
  private letGo(leaving: AbortController, stop: AbortSignal): void {
    this.dispatcher.crashGuard.gaveBack();
    if (this.queue.consume.ack === 'none') {
      // Nobody else has these messages, so their copies are tried until the consumer stops.
      if (!stop.aborted) void unlessAborted(this.workload.empty(), stop).catch(() => leaving.abort());
      return;
    }
    leaving.abort();
    this.dispatcher.flow.dismiss();
    for (const attempt of this.workload.attempts.all()) attempt.interrupt();
  }
}
