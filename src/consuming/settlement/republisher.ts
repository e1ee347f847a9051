import { copyForQueue } from '../../message/message-copy.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { isShortString } from '../../message/header-table.js';
import type { Address, MessageHeaders, OutgoingMessage } from '../../message/message.js';
import { backoff, ignore, sleep, sleepAtLeast } from '../../util/async.js';
import { republishToQueue, withOriginalKeys } from '../../topology/republish-to-queue.js';
import type { DelayedRoute } from '../../topology/delay-ladder.js';
import { deadLetterKeyOf } from '../../topology/original-address.js';
import type { QueuePlan } from '../../topology/plan.js';
import type { CallLimits } from '../../transport/transport.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import { type ConsumerDependencies, reportWarning } from '../consumer-dependencies.js';

/** For a copy that the message can do without. */
const SHORT_TIMEOUT = 3000;

interface Copy {
  readonly message: OutgoingMessage;
  readonly bytes: number;
  /** Where its original was published to. */
  readonly origin: Address;
  /** The routing key that its original would be dead-lettered with. */
  readonly key: string;
}

/** Publishes the copies of one queue's messages. Each method resolves to whether the broker confirmed the copy. */
export class Republisher {
  /** The messages that can do nothing but wait for the broker to accept their copy. */
  heldCount = 0;
  /** Why the latest of them has to wait. */
  lastError: string | undefined;
  onChange: () => void = ignore;
  private readonly warnings = new Set<string>();

  constructor(
    private readonly queue: QueuePlan,
    private readonly parts: ConsumerDependencies,
  ) {}

  /**
   * Sends a copy that comes back after `delay`. If the broker has accepted none by then, this gives up, so that
   * the retry can run in place.
   */
  async retry(
    arrival: IncomingMessage,
    notes: MessageHeaders,
    delay: number,
    leaving: AbortSignal,
  ): Promise<boolean> {
    const { clock } = this.parts.transport;
    const copy = this.copyOf(arrival, this.queue.name, notes);
    const dueAt = clock.monotonic() + Math.max(delay, backoff(1));
    const hold = this.hold(arrival);
    // A late copy is still on its way, and would run as well. But a blocked one may take hours.
    const waitsOn = (late: RabbitError): boolean =>
      !this.blockage() && isOurs(arrival, leaving) && hold.begin(late);

    for (let failures = 1; arrival.delivery.held; failures++) {
      try {
        await this.sendBack(copy, delay, { timeout: this.timeout, keepWaiting: waitsOn }).finally(hold.end);
        return true;
      } catch (error) {
        if (failures === 1)
          this.warn(`A retry runs in place, since its copy was not accepted: ${errorMessage(error)}`);
      }
      const left = dueAt - clock.monotonic();
      const pause = backoff(failures);
      await sleepAtLeast(clock, Math.min(pause, left), leaving);
      if (leaving.aborted || pause >= left) break;
    }
    return false;
  }

  /** As `retry`, with one short try. */
  retryOnce(arrival: IncomingMessage, notes: MessageHeaders, delay: number): Promise<boolean> {
    const copy = this.copyOf(arrival, this.queue.name, notes);
    return succeeds(this.sendBack(copy, delay, { timeout: SHORT_TIMEOUT }));
  }

  /** Keeps trying for as long as the original is ours. */
  async park(
    arrival: IncomingMessage,
    parkIn: string,
    notes: MessageHeaders,
    leaving: AbortSignal,
  ): Promise<boolean> {
    const { transport } = this.parts;
    const copy = this.copyOf(arrival, parkIn, notes);
    const hold = this.hold(arrival);
    // A copy whose confirm is late is still on its way, and a second one would arrive as well.
    const waitsOn = (late: RabbitError): boolean => hold.begin(late) && isOurs(arrival, leaving);

    try {
      for (let failures = 1; arrival.delivery.held; failures++) {
        try {
          await transport.publish(copy, { timeout: this.timeout, keepWaiting: waitsOn });
          return true;
        } catch (error) {
          hold.begin(error);
          await sleep(transport.clock, backoff(failures), leaving);
          if (leaving.aborted) break;
          const targetIsGone = error instanceof RabbitError && error.code === 'UNROUTABLE';
          if (targetIsGone) await transport.declare(this.queue.parking, leaving).catch(ignore);
        }
      }
      return false;
    } finally {
      hold.end();
    }
  }

  /** Publishes a copy to the dead-letter exchange, in place of the broker. */
  deadLetter(arrival: IncomingMessage, exchange: string): Promise<boolean> {
    const { message, bytes, key } = this.copyOf(arrival, this.queue.name, {});
    const route = withOriginalKeys({ message: { ...message, exchange }, needs: [] }, key);
    return succeeds(
      this.parts.transport.publish({ message: route.message, bytes }, { timeout: this.timeout }),
    );
  }

  /** For what stays true while the app runs. `subject` tells one such warning from another. */
  warnOnce(subject: string, text: string): void {
    if (!this.warnings.has(subject)) this.warn(text);
    this.warnings.add(subject);
  }

  private async sendBack(
    { message, bytes, origin, key }: Copy,
    delay: number,
    limits: CallLimits,
  ): Promise<void> {
    const blockage = this.blockage();
    if (blockage) throw blockage;
    const plan = this.parts.plan();
    const publish = (route: DelayedRoute, onWrite?: () => void): Promise<void> =>
      this.parts.transport.publish({ ...route, bytes }, { ...limits, onWrite });
    const target = { kind: 'queue', name: this.queue.name } as const;
    const delayBy = (wait: number): Promise<void> =>
      publish(withOriginalKeys(plan.ladder.route({ ...message, ...origin }, target, wait), key));
    if (delay > 0) return delayBy(delay);

    try {
      const refusal = await republishToQueue(plan, message, key, publish);
      if (refusal) this.warnOnce('by name', sentByName(refusal));
    } catch (error) {
      if (!(error instanceof RabbitError && error.code === 'REFUSED')) throw error;
      // A full queue makes no room while its consumer holds on, but the ladder can keep the copy until it has.
      await delayBy(1).catch(() => Promise.reject(error));
    }
  }

  private copyOf(
    { delivery, exchange, routingKey }: IncomingMessage,
    target: string,
    notes: MessageHeaders,
  ): Copy {
    const { name } = this.queue;
    const key = writable(deadLetterKeyOf(delivery, delivery.properties.headers, name));
    const origin = { exchange, routingKey: writable(routingKey) };
    const source = { ...origin, queue: name, deadLetterKey: key };
    return { ...copyForQueue(target, delivery, source, notes, this.parts.transport.frameBytes), origin, key };
  }

  /** Counts a message in `held` from `begin` to `end`, and warns of it once. */
  private hold(arrival: IncomingMessage): { begin: (error: unknown) => true; end: () => void } {
    let isHeld = false;
    return {
      begin: (error): true => {
        this.lastError = errorMessage(error);
        if (isHeld) return true;
        isHeld = true;
        this.heldCount += 1;
        reportWarning(
          this.parts,
          arrival,
          `A failed message is held, since its copy was not accepted: ${this.lastError}`,
        );
        this.onChange();
        return true;
      },
      end: (): void => {
        if (!isHeld) return;
        isHeld = false;
        this.heldCount -= 1;
        this.onChange();
      },
    };
  }

  /** Set during a memory or disk alarm, when a publish could only wait for its deadline. */
  private blockage(): RabbitError | undefined {
    const blocked = this.parts.transport.status().find(({ state }) => state === 'blocked');
    return blocked && new RabbitError('NOT_SENT', `The broker blocks publishers (${blocked.reason}).`);
  }

  private get timeout(): number {
    return this.parts.plan().settings.publish.timeout;
  }

  private warn(text: string): void {
    reportWarning(this.parts, { queue: this.queue }, text);
  }
}

function isOurs({ delivery }: IncomingMessage, leaving: AbortSignal): boolean {
  return delivery.held && !leaving.aborted;
}

function succeeds(work: Promise<void>): Promise<boolean> {
  return work.then(
    () => true,
    () => false,
  );
}

/** The driver turns each byte that is not UTF-8 into three, which can make a key too long to write. */
function writable(routingKey: string): string {
  const fits: boolean = isShortString(routingKey);
  return fits ? routingKey : routingKey.replaceAll('\uFFFD', '?');
}

function sentByName(refusal: RabbitError): string {
  return (
    "Copies come back with the queue's name as their routing key, which a dead-letter policy would route them " +
    `by. Run "warren apply", and allow the app to write to the delay exchanges. The cause: ${refusal.message}`
  );
}
