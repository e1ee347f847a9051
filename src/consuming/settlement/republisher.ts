import { copyForQueue } from '../../message/message-copy.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { toShortString } from '../../message/header-table.js';
import type { Address, MessageHeaders, OutgoingMessage } from '../../message/message.js';
import { backoff, ignore, sleep, sleepAtLeast } from '../../util/async.js';
import { republishToQueue, withOriginalKeys } from '../../topology/republish-to-queue.js';
import type { DelayedRoute } from '../../topology/delay-ladder.js';
import { deadLetterKeyOf } from '../../topology/original-address.js';
import type { QueuePlan } from '../../topology/plan.js';
import type { CallLimits } from '../../transport/transport.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import { type ConsumerDependencies, reportWarning } from '../consumer-dependencies.js';

/** The publish timeout for an optional copy, which only records a crash count. */
const SHORT_TIMEOUT = 3000;

interface Copy {
  readonly message: OutgoingMessage;
  readonly bytes: number;
  /** The exchange and routing key that the original message was published with. */
  readonly origin: Address;
  /** The routing key that the original message would be dead-lettered with. */
  readonly key: string;
}

/**
 * Publishes copies of messages to retry, park or dead-letter them. Each method resolves to whether it was confirmed.
 */
export class Republisher {
  /** The messages that are held unacknowledged until the broker accepts their copy. */
  readonly held = new Set<IncomingMessage>();
  /** Why the broker did not accept the copy of the most recently held message. */
  lastError: string | undefined;
  private readonly warnings = new Set<string>();

  constructor(
    private readonly queue: QueuePlan,
    private readonly deps: ConsumerDependencies,
    private readonly onChange: () => void,
  ) {}

  /**
   * Publishes a copy that returns after `delay`. Gives up if none is accepted by then, so the retry can run in place.
   */
  async retry(incoming: IncomingMessage, extraHeaders: MessageHeaders, delay: number): Promise<boolean> {
    const { clock } = this.deps.transport;
    const copy = this.copyOf(incoming, this.queue.name, extraHeaders);
    const dueAt = clock.monotonic() + Math.max(delay, backoff(1));
    const hold = this.hold(incoming);
    // Wait for a late confirm, or the copy and a retry in place would both run. But a blocked broker may take hours.
    const keepWaiting = (late: RabbitError): boolean =>
      !this.blockedError() && isStillHeld(incoming) && hold.begin(late);

    for (let failures = 1; incoming.delivery.held; failures++) {
      try {
        await this.publishToOwnQueue(copy, delay, { timeout: this.timeout, keepWaiting }).finally(hold.end);
        return true;
      } catch (error) {
        if (failures === 1)
          this.warn(
            `A retry runs in place, because the broker did not accept its copy: ${errorMessage(error)}`,
          );
      }
      const left = dueAt - clock.monotonic();
      const pause = backoff(failures);
      await sleepAtLeast(clock, Math.min(pause, left), incoming.stopSignal);
      if (incoming.stopSignal.aborted || pause >= left) break;
    }
    return false;
  }

  /** Like `retry`, but tries to publish only once, with a short timeout. */
  retryOnce(incoming: IncomingMessage, extraHeaders: MessageHeaders, delay: number): Promise<boolean> {
    const copy = this.copyOf(incoming, this.queue.name, extraHeaders);
    return succeeds(this.publishToOwnQueue(copy, delay, { timeout: SHORT_TIMEOUT }));
  }

  /** Publishes a copy to the parking queue, and keeps trying for as long as this consumer holds the original. */
  async park(incoming: IncomingMessage, parkIn: string, extraHeaders: MessageHeaders): Promise<boolean> {
    const { transport } = this.deps;
    const copy = this.copyOf(incoming, parkIn, extraHeaders);
    const hold = this.hold(incoming);
    // Keep waiting for a late confirm: that copy may still arrive, and publishing again would park a duplicate.
    const keepWaiting = (late: RabbitError): boolean => hold.begin(late) && isStillHeld(incoming);

    try {
      for (let failures = 1; incoming.delivery.held; failures++) {
        try {
          await transport.publish(copy, { timeout: this.timeout, keepWaiting });
          return true;
        } catch (error) {
          hold.begin(error);
          await sleep(transport.clock, backoff(failures), incoming.stopSignal);
          if (incoming.stopSignal.aborted) break;
          const targetIsGone = error instanceof RabbitError && error.code === 'UNROUTABLE';
          if (targetIsGone) await transport.declare(this.queue.parking, incoming.stopSignal).catch(ignore);
        }
      }
      return false;
    } finally {
      hold.end();
    }
  }

  /** Publishes a copy to the dead-letter exchange, for when the broker would dead-letter it with the wrong key. */
  deadLetter(incoming: IncomingMessage, exchange: string): Promise<boolean> {
    const { message, bytes, key } = this.copyOf(incoming, this.queue.name, {});
    const route = withOriginalKeys({ message: { ...message, exchange }, needs: [] }, key);
    return succeeds(
      this.deps.transport.publish({ message: route.message, bytes }, { timeout: this.timeout }),
    );
  }

  /** Warns once per `subject`, for problems that last as long as the app runs. */
  warnOnce(subject: string, text: string): void {
    if (!this.warnings.has(subject)) this.warn(text);
    this.warnings.add(subject);
  }

  private async publishToOwnQueue(
    { message, bytes, origin, key }: Copy,
    delay: number,
    limits: CallLimits,
  ): Promise<void> {
    const blockedError = this.blockedError();
    if (blockedError) throw blockedError;
    const plan = this.deps.plan();
    const publish = (route: DelayedRoute, onWrite?: () => void): Promise<void> =>
      this.deps.transport.publish({ ...route, bytes }, { ...limits, onWrite });
    const target = { kind: 'queue', name: this.queue.name } as const;
    const delayBy = (wait: number): Promise<void> =>
      publish(withOriginalKeys(plan.ladder.route({ ...message, ...origin }, target, wait), key));
    if (delay > 0) return delayBy(delay);

    try {
      const refusal = await republishToQueue(plan, message, key, publish);
      if (refusal) this.warnOnce('by name', sentByNameWarning(refusal));
    } catch (error) {
      if (!(error instanceof RabbitError && error.code === 'REFUSED')) throw error;
      // A full queue stays full while this consumer holds its messages, so the copy waits in the delay ladder instead.
      await delayBy(1).catch(() => Promise.reject(error));
    }
  }

  private copyOf(
    { delivery, exchange, routingKey }: IncomingMessage,
    target: string,
    extraHeaders: MessageHeaders,
  ): Copy {
    const { name } = this.queue;
    const key = toShortString(deadLetterKeyOf(delivery, delivery.properties.headers, name));
    const origin = { exchange, routingKey: toShortString(routingKey) };
    const source = { ...origin, queue: name, deadLetterKey: key };
    return {
      ...copyForQueue(target, delivery, source, extraHeaders, this.deps.transport.frameBytes),
      origin,
      key,
    };
  }

  /** Lists a message in `held` from `begin` to `end`, and logs a warning when the hold begins. */
  private hold(incoming: IncomingMessage): { begin: (error: unknown) => true; end: () => void } {
    let isHeld = false;
    return {
      begin: (error): true => {
        this.lastError = errorMessage(error);
        if (isHeld) return true;
        isHeld = true;
        this.held.add(incoming);
        this.warn(`A failed message is held, because the broker did not accept its copy: ${this.lastError}`);
        this.onChange();
        return true;
      },
      end: (): void => {
        if (!isHeld) return;
        isHeld = false;
        this.held.delete(incoming);
        this.onChange();
      },
    };
  }

  /** Returns an error during a broker memory or disk alarm, when a publish would only wait until its timeout. */
  private blockedError(): RabbitError | undefined {
    const blocked = this.deps.transport.status().find(({ state }) => state === 'blocked');
    return blocked && new RabbitError('NOT_SENT', `The broker blocks publishers (${blocked.reason}).`);
  }

  private get timeout(): number {
    return this.deps.plan().settings.publish.timeout;
  }

  private warn(text: string): void {
    reportWarning(this.deps, { queue: this.queue }, text);
  }
}

function isStillHeld({ delivery, stopSignal }: IncomingMessage): boolean {
  return delivery.held && !stopSignal.aborted;
}

function succeeds(work: Promise<void>): Promise<boolean> {
  return work.then(
    () => true,
    () => false,
  );
}

function sentByNameWarning(refusal: RabbitError): string {
  return (
    "Retried messages return with the queue's name as their routing key, so a dead-letter policy would " +
    `misroute them. Run "warren apply", and allow the app to write to the delay exchanges. The cause: ${refusal.message}`
  );
}
