import { Header, readCountHeader } from '../../message/headers.js';
import { describeAddress, quote } from '../../message/message.js';
import { deadLetterKeyOf } from '../../topology/original-address.js';
import { reachesNoQueue } from '../../topology/republish-to-queue.js';
import { backoff, sleep, sleepAtLeast } from '../../util/async.js';
import { type ConsumerDependencies, reportFor, toMessageFailure } from '../consumer-dependencies.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import type { StreamOffsetTracker } from '../delivery/stream-offset-tracker.js';
import type { CircuitBreaker } from '../flow/circuit-breaker.js';
import {
  type AttemptResult,
  decide,
  type GiveUp,
  type Requeue,
  type Retry,
  type Settlement,
} from './decide.js';
import { failureHeaders } from './failure-headers.js';
import type { Republisher } from './republisher.js';

/** The backoff between requeues starts over after this long without a requeue. */
const REQUEUE_BACKOFF_RESET = 5000;

/** Acknowledges, retries, requeues, rejects or parks the deliveries of one queue. No other code settles them. */
export class Settler {
  private requeues = { streak: 0, at: -Infinity };

  constructor(
    private readonly deps: ConsumerDependencies,
    private readonly republisher: Republisher,
    private readonly breaker: CircuitBreaker | undefined,
    private readonly streamOffsets: StreamOffsetTracker | undefined,
    private readonly onRequeue: () => void,
  ) {}

  /** Calls the pure `decide` with the state that it needs. A known bad message is never excused by an outage. */
  decide(
    incoming: IncomingMessage,
    result: AttemptResult,
    attempt: number,
    ordered: boolean,
    isBad = false,
  ): Settlement {
    const pause = result.kind === 'requeued' ? this.nextRequeuePause() : 0;
    const outage = !isBad && (this.breaker?.isOutageConfirmed ?? false);
    return decide(result, incoming, { attempt, ordered, pause, outage, random: Math.random() });
  }

  /**
   * Resolves to true if the message is finished, and to false if the broker still has it. Never rejects. If the
   * broker refuses a retry's copy, this resolves to false when the retry is due, so that it can run in place.
   */
  async settle(incoming: IncomingMessage, settlement: Settlement): Promise<boolean> {
    if (settlement.kind === 'requeue') this.onRequeue();
    const isFinished = await this.apply(incoming, settlement);
    if (isFinished) this.streamOffsets?.markFinished(incoming.delivery);
    return isFinished;
  }

  /** Does the same as `settle` with an ack, which is the common case, but needs no promise. */
  ack(incoming: IncomingMessage): true {
    incoming.delivery.ack();
    this.streamOffsets?.markFinished(incoming.delivery);
    return true;
  }

  async parkUnhandled(incoming: IncomingMessage): Promise<void> {
    const error = `no handler takes the routing key ${quote(incoming.routingKey)}`;
    const result: AttemptResult = { kind: 'parked', reason: 'unhandled', error };
    await this.settle(incoming, this.decide(incoming, result, incoming.attempts + 1, false));
  }

  private apply(incoming: IncomingMessage, settlement: Settlement): boolean | Promise<boolean> {
    switch (settlement.kind) {
      case 'leave':
        return false;
      case 'ack':
        return ack(incoming);
      case 'retry-in-place':
        return this.waitForRetry(incoming, settlement);
      case 'retry':
        return this.retry(incoming, settlement);
      case 'requeue':
      case 'requeue-copy':
        return this.requeue(incoming, settlement);
      case 'reject':
        return this.reject(incoming).then((isRejected) => isRejected || this.park(incoming, settlement));
      case 'park':
        return this.park(incoming, settlement);
      case 'drop':
        this.report('message.dropped', incoming, settlement);
        return ack(incoming);
    }
  }

  private async waitForRetry(incoming: IncomingMessage, retry: Retry): Promise<false> {
    this.reportRetry(incoming, retry);
    if (retry.delay > 0) await sleepAtLeast(this.deps.transport.clock, retry.delay, incoming.stopSignal);
    return false;
  }

  private async retry(incoming: IncomingMessage, retry: Retry): Promise<boolean> {
    const { attempts, delay, crashCount, failure } = retry;
    const headers = { [Header.attempts]: attempts, [Header.returns]: crashCount };
    // A copy that only records a crash count is tried once: if that fails, running the message beats holding it.
    const isSent = await (crashCount === undefined
      ? this.republisher.retry(incoming, headers, delay)
      : this.republisher.retryOnce(incoming, headers, delay));
    if (isSent || (incoming.delivery.held && !incoming.stopSignal.aborted)) this.reportRetry(incoming, retry);
    else this.reportIfLost(incoming, attempts, failure?.error ?? 'the handler called ctx.requeue()');
    return isSent && ack(incoming);
  }

  private async requeue(incoming: IncomingMessage, { kind, attempts, delay }: Requeue): Promise<boolean> {
    const { delivery, queue, stopSignal } = incoming;
    await sleep(this.deps.transport.clock, delay, stopSignal);
    if (kind === 'requeue-copy') {
      // The x-warren-returns header, even when 0, makes `ctx.redelivered` true for the copy.
      const headers = { [Header.attempts]: attempts, [Header.returns]: 0 };
      return (await this.republisher.retry(incoming, headers, 0)) && ack(incoming);
    }
    const { deliveryLimit = -1 } = queue;
    const deliveryCount = readCountHeader(delivery.properties.headers, 'x-delivery-count') ?? 0;
    if (delivery.held && deliveryLimit >= 0 && deliveryCount >= deliveryLimit) {
      const error = `the handler called ctx.requeue(), and the queue's deliveryLimit is ${deliveryLimit}`;
      this.report('message.rejected', incoming, { attempts, reason: 'delivery_limit', error });
    }
    delivery.requeue();
    return false;
  }

  private async park(incoming: IncomingMessage, giveUp: GiveUp): Promise<boolean> {
    const { parkIn, type, consume } = incoming.queue;
    if (parkIn !== undefined) {
      const headers = failureHeaders(giveUp, this.deps.transport.clock.now(), consume.stackTrace);
      const isSent = await this.republisher.park(incoming, parkIn, headers);
      if (isSent) this.report('message.parked', incoming, giveUp);
      else this.reportIfLost(incoming, giveUp.attempts, giveUp.error);
      return isSent && ack(incoming);
    }
    // Without a parking queue the message is rejected. A stream or an `ack: none` consumer cannot reject, so it drops.
    if (type === 'stream' || consume.ack === 'none') return this.apply(incoming, { ...giveUp, kind: 'drop' });
    if (!incoming.delivery.held) return false;
    this.report('message.rejected', incoming, giveUp);
    if (!(await this.reject(incoming))) incoming.delivery.reject();
    return true;
  }

  /** Dead-letters the message. Resolves to false if that could not be done with its original routing key. */
  private async reject(incoming: IncomingMessage): Promise<boolean> {
    const { delivery, queue } = incoming;
    const { routing } = this.deps.plan();
    const route = routing.deadLetterRoute(queue);
    if (route && delivery.held) {
      const { exchange } = route;
      const routingKey =
        route.routingKey ?? deadLetterKeyOf(delivery, delivery.properties.headers, queue.name);
      // A retried copy may have the queue's name as its routing key, and RabbitMQ would dead-letter it with that key.
      if (route.routingKey === undefined && routingKey !== delivery.routingKey)
        return (await this.republisher.deadLetter(incoming, exchange)) && ack(incoming);
      if (reachesNoQueue(routing, { exchange, routingKey })) {
        this.republisher.warnOnce(
          'unroutable',
          `A rejected message is dead-lettered to ${describeAddress({ exchange, routingKey })}, which reaches no ` +
            'queue of this configuration. Bind a queue there, unless another service has already bound one',
        );
      }
    }
    delivery.reject();
    return true;
  }

  /** The pause before a requeue is rounded to one significant digit, in case it goes through the delay ladder. */
  private nextRequeuePause(): number {
    const now = this.deps.transport.clock.monotonic();
    const streak = now - this.requeues.at < REQUEUE_BACKOFF_RESET ? this.requeues.streak + 1 : 1;
    this.requeues = { streak, at: now };
    return Number(backoff(streak).toPrecision(1));
  }

  private reportRetry(incoming: IncomingMessage, { attempts, delay, failure }: Retry): void {
    if (!failure) return;
    reportFor(this.deps, incoming, {
      type: 'message.retried',
      ...toMessageFailure(incoming, attempts, failure.error),
      delay,
    });
  }

  /** With `ack: none` the broker cannot redeliver, so a message whose copy was not published is lost. */
  private reportIfLost(incoming: IncomingMessage, attempts: number, error: unknown): void {
    if (incoming.queue.consume.ack === 'none')
      this.report('message.dropped', incoming, { attempts, reason: 'copy-refused', error });
  }

  private report(
    type: 'message.parked' | 'message.dropped' | 'message.rejected',
    incoming: IncomingMessage,
    { attempts, reason, error }: Omit<GiveUp, 'kind'>,
  ): void {
    reportFor(this.deps, incoming, { type, ...toMessageFailure(incoming, attempts, error), reason });
  }
}

function ack({ delivery }: IncomingMessage): true {
  delivery.ack();
  return true;
}
