import { messageOf } from '../message/errors.js';
import { quote } from '../message/message.js';
import { backoff, ignore, sleep } from '../message/waiting.js';
import type { QueuePlan } from '../topology/plan.js';
import type { Delivery } from '../transport/transport.js';
import { type Arrival, arrivalOf } from './arrival.js';
import { Attempt } from './attempt.js';
import { BadMessage } from './bad-message.js';
import { decode, runChain } from './chain.js';
import type { ConsumerParts } from './consumer-parts.js';
import { CopySender } from './copy-sender.js';
import { acquittal, CrashGuard, isSuspect } from './crash-guard.js';
import { canRunInPlace, decide, type Outcome, type Result } from './decide.js';
import { FlowControl } from './flow/flow-control.js';
import { RabbitContext } from './rabbit-context.js';
import { type Route, Routes } from './routes.js';
import { settle } from './settle.js';
import { StreamPosition } from './stream-position.js';
import type { Workload } from './workload.js';

const WHOLE_STREAM = Symbol('stream');
const SUSPECTS = Symbol('suspects');

/** Lets the ack of the suspect before reach the socket, in case the next one kills the process. */
const BETWEEN_SUSPECTS = 50;

/** Requeues this far apart no longer count as a streak. */
const STREAK_ENDS_AFTER = 5000;

/** Takes each delivery of one queue to its handler, and from there to its settlement. */
export class Dispatcher {
  readonly routes: Routes;
  readonly flow: FlowControl;
  readonly crashGuard: CrashGuard;
  readonly copies: CopySender;
  readonly position: StreamPosition | undefined;
  private requeues = { streak: 0, at: -Infinity };

  constructor(
    private readonly queue: QueuePlan,
    private readonly parts: ConsumerParts,
    private readonly workload: Workload,
  ) {
    this.routes = new Routes(queue);
    this.crashGuard = new CrashGuard(parts.transport.clock);
    this.copies = new CopySender(queue, parts);
    this.position = queue.type === 'stream' ? new StreamPosition(queue.consume.offset) : undefined;
    this.flow = new FlowControl(queue.consume, parts.transport.clock, (open) =>
      parts.report({ type: open ? 'breaker.opened' : 'breaker.closed', queue: queue.key }),
    );
  }

  /** Once `leaving` has fired, nothing more starts, and what is unsettled is left for the broker to take back. */
  dispatch(delivery: Delivery, leaving: AbortSignal): Promise<void> {
    const arrival = arrivalOf(delivery, this.queue, this.parts.transport.clock.now());
    const finished = this.route(arrival, leaving);
    return arrival.returns === 0 ? finished : finished.then(() => this.acquit(arrival, leaving));
  }

  private async route(arrival: Arrival, leaving: AbortSignal): Promise<void> {
    const { delivery } = arrival;
    this.position?.arrived(delivery);
    if (leaving.aborted) return;
    if (this.position?.isOpen(delivery) === false) return this.skip(arrival, leaving);

    const route = this.routes.match(arrival.routingKey);
    if (!route) return this.turnAway(arrival, unhandled(arrival), leaving);

    let key: unknown;
    try {
      key = this.orderKeyOf(arrival, route);
    } catch (error) {
      return this.turnAway(arrival, await this.refuse(arrival, route, error), leaving);
    }

    const ordered = key !== undefined;
    if (!ordered && this.crashGuard.mustCount(arrival)) {
      const replace = async (outcome: Outcome): Promise<boolean> =>
        leaving.aborted || this.settle(arrival, outcome, leaving);
      if (await this.crashGuard.count(arrival, replace)) return;
    }
    if (!ordered && arrival.returns > 0) await this.crashGuard.originalsAcked(leaving);

    const line = key ?? (isSuspect(arrival) ? SUSPECTS : undefined);
    if (line === undefined) return await this.handle(arrival, route, false, leaving);
    if (!(await this.flow.order.take(line))) return;
    if (line === SUSPECTS) await sleep(this.parts.transport.clock, BETWEEN_SUSPECTS, leaving);
    await this.handle(arrival, route, ordered, leaving).finally(() => this.flow.order.release(line));
  }

  /** Makes one attempt, or several if they are to be in place. Resolves once the handler has ended too. */
  private async handle(
    arrival: Arrival,
    matched: Route,
    ordered: boolean,
    leaving: AbortSignal,
  ): Promise<void> {
    const { delivery } = arrival;
    let route: Route | undefined = matched;
    let attempts = arrival.attempts;
    let alone = isSuspect(arrival);

    while (delivery.held && !leaving.aborted) {
      if (this.position?.isOpen(delivery) === false) return this.skip(arrival, leaving);
      if (!route) return this.turnAway(arrival, unhandled(arrival), leaving);
      const admission = this.flow.admit(route, alone);
      const pass = admission instanceof Promise ? await admission : admission;
      if (!pass || !delivery.held) return pass?.forgo();
      if (!this.routes.handlers.has(route.handler)) {
        // The handler was removed while the message waited.
        pass.forgo();
        route = this.routes.match(arrival.routingKey);
        continue;
      }

      const attempt = new Attempt(arrival, route, attempts + 1, this.parts);
      const place = this.workload.attempts.add(attempt);
      const ended = attempt.run(() => runChain(attempt, pass.call, this.parts)).then(() => pass.ended());
      const result = await attempt.result;
      pass.concluded(result);

      const sharesBlame = result.kind === 'failed' && result.thrown !== false && pass.sharesBlame;
      alone ||= sharesBlame;
      const outcome = sharesBlame
        ? { kind: 'repeat' as const, attempts, delay: 0, failure: { error: result.error } }
        : this.decide(result, arrival, attempts + 1, ordered);
      const isSettled = outcome.kind !== 'repeat' && (await this.settle(arrival, outcome, leaving));
      await ended;
      this.workload.attempts.delete(place);
      if (outcome.kind === 'repeat') await this.settle(arrival, outcome, leaving);
      else if (isSettled || !canRunInPlace(outcome)) return;
      attempts = outcome.attempts;
    }
  }

  private async acquit(arrival: Arrival, leaving: AbortSignal): Promise<void> {
    if (leaving.aborted && arrival.delivery.held && !this.position)
      await this.settle(arrival, acquittal(arrival), leaving);
  }

  /** For a message of a stream that came again after a reconnect, and has been dealt with. */
  private async skip(arrival: Arrival, leaving: AbortSignal): Promise<void> {
    await this.settle(arrival, { kind: 'ack' }, leaving);
  }

  /** A caller is told, as of any other failure. */
  private async refuse(arrival: Arrival, route: Route, error: unknown): Promise<Result> {
    const { responder } = route.handler;
    if (!responder) return { kind: 'failed', error };
    const attempt = new Attempt(arrival, route, arrival.attempts + 1, this.parts);
    await attempt.run(() => responder.serve(attempt, () => Promise.reject(error)));
    return attempt.result;
  }

  /** For a message that cannot even reach a handler. */
  private async turnAway(arrival: Arrival, result: Result, leaving: AbortSignal): Promise<void> {
    const outcome = this.decide(result, arrival, arrival.attempts + 1, false);
    if ((await this.settle(arrival, outcome, leaving)) || !canRunInPlace(outcome)) return;
    if (arrival.delivery.held) await this.route({ ...arrival, attempts: outcome.attempts }, leaving);
  }

  private decide(result: Result, arrival: Arrival, attempt: number, ordered: boolean): Outcome {
    const pause = result.kind === 'requeued' ? this.nextRequeuePause() : 0;
    return decide(result, arrival, {
      attempt,
      ordered,
      pause,
      outage: this.flow.gates.breaker?.excusesFailures ?? false,
      random: Math.random(),
    });
  }

  private async settle(arrival: Arrival, outcome: Outcome, leaving: AbortSignal): Promise<boolean> {
    if (outcome.kind === 'requeue') this.crashGuard.gaveBack();
    const dealtWith = await settle(outcome, { arrival, parts: this.parts, copies: this.copies, leaving });
    if (dealtWith) this.position?.finished(arrival.delivery);
    return dealtWith;
  }

  private orderKeyOf(arrival: Arrival, { handler }: Route): unknown {
    const { orderBy } = handler.options;
    if (!orderBy) return this.position && WHOLE_STREAM;
    const payload = decode(arrival, this.parts.codecs);
    try {
      const bystander = { signal: new AbortController().signal, conclude: ignore };
      const key = orderBy(payload, new RabbitContext(arrival, arrival.attempts + 1, bystander));
      // As text, so that 7 and '7' are one key.
      return key === undefined ? undefined : String(key);
    } catch (cause) {
      // A caller would get to read a BadMessage.
      if (handler.responder) throw cause;
      throw new BadMessage(
        'invalid',
        `The orderBy of ${handler.name} threw: ${messageOf(cause)}`,
        undefined,
        { cause },
      );
    }
  }

  /** Rounded to one digit, in case it has to go through the ladder. */
  private nextRequeuePause(): number {
    const now = this.parts.transport.clock.monotonic();
    const streak = now - this.requeues.at < STREAK_ENDS_AFTER ? this.requeues.streak + 1 : 1;
    this.requeues = { streak, at: now };
    return Number(backoff(streak).toPrecision(1));
  }
}

function unhandled({ routingKey }: Arrival): Result {
  const error = `no handler takes the routing key ${quote(routingKey)}`;
  return { kind: 'parked', reason: 'unhandled', error };
}
