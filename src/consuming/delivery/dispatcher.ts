import { decodeBudget, type ReleaseMemory } from '../../message/decode-memory-budget.js';
import { errorMessage } from '../../util/errors.js';
import { ignore, sleep, sleepAtLeast } from '../../util/async.js';
import type { Delivery } from '../../transport/transport.js';
import { type IncomingMessage, toIncomingMessage } from './incoming-message.js';
import { AttemptRunner } from './attempt-runner.js';
import { Attempt } from './attempt.js';
import { BadMessage } from './bad-message.js';
import { decode, decodedSize } from './middleware-pipeline.js';
import type { ConsumerDependencies } from '../consumer-dependencies.js';
import type { ConsumerState } from '../consumer-state.js';
import { resetCrashCount } from './poison-message-detector.js';
import { canRunInPlace, type Settlement, type AttemptResult } from '../settlement/decide.js';
import type { Job } from './job.js';
import { RabbitContext } from '../handlers/rabbit-context.js';
import type { HandlerRoute } from '../handlers/handler-router.js';

const WHOLE_STREAM = Symbol('stream');
const SUSPECTS = Symbol('suspects');
const DECODING = Symbol('decoding');

/** Lets the ack of the suspect before reach the socket, in case the next one kills the process. */
const BETWEEN_SUSPECTS = 50;

/** Finds each delivery's handler and its place in the order, and hands it to the runner when its turn has come. */
export class Dispatcher {
  private readonly runner: AttemptRunner;

  constructor(
    private readonly state: ConsumerState,
    private readonly parts: ConsumerDependencies,
  ) {
    this.runner = new AttemptRunner(state, parts);
  }

  /** Once `leaving` has fired, nothing more starts, and what is unsettled is left for the broker to take back. */
  dispatch(delivery: Delivery, leaving: AbortSignal): Promise<void> {
    const arrival = toIncomingMessage(delivery, this.state.queue, this.parts.transport.clock.now());
    const finished = this.route(arrival, leaving);
    return arrival.returns === 0 ? finished : finished.then(() => this.acquit(arrival, leaving));
  }

  private async route(arrival: IncomingMessage, leaving: AbortSignal): Promise<void> {
    const {
      streamOffsets: position,
      router: routes,
      poisonDetector: crashGuard,
      flow,
      inPlaceRetries: retries,
    } = this.state;
    const { delivery } = arrival;
    position?.markReceived(delivery);
    if (leaving.aborted) return;
    if (position?.isPending(delivery) === false) return this.runner.skip(arrival, leaving);

    const route = routes.match(arrival.routingKey);
    if (!route) return this.runner.parkUnhandled(arrival, leaving);
    const crashed = delivery.redelivered && crashGuard.checkRedelivery(arrival, route);
    if (crashed) return this.runner.settle(arrival, crashed, leaving).then(ignore);

    const room = route.handler.options.orderBy ? this.roomToDecode(arrival, route, leaving) : ignore;
    const decoded = room instanceof Promise ? await room : room;
    if (!decoded) return;
    let orderKey: unknown;
    try {
      orderKey = this.orderKeyOf(arrival, route);
      decoded();
    } catch (error) {
      decoded();
      return this.turnAway(arrival, await this.refuse(arrival, route, error), leaving);
    }

    const ordered = orderKey !== undefined;
    if (!ordered && crashGuard.mustCount(arrival)) {
      const replace = async (outcome: Settlement): Promise<boolean> =>
        leaving.aborted || this.runner.settle(arrival, outcome, leaving);
      if (await crashGuard.count(arrival, replace)) return;
    }
    if (!ordered && arrival.returns > 0) await crashGuard.originalsAcked(leaving);

    const alone = crashGuard.mustRunAlone(arrival);
    const job: Job = {
      incoming: arrival,
      orderKey,
      leaving,
      route,
      alone,
      attempts: arrival.attempts,
      onAttempted: ignore,
    };
    if (ordered && !(await flow.locks.acquire(orderKey))) return;
    try {
      const delay = retries.restore(job);
      if (delay > 0) await sleepAtLeast(this.parts.transport.clock, delay, leaving);
      await (alone ? this.runSuspect(job) : this.runner.run(job));
    } finally {
      retries.save(job);
      if (ordered) flow.locks.release(orderKey);
    }
  }

  /** Suspects make their first attempts one at a time. */
  private async runSuspect(job: Job): Promise<void> {
    const { overdue, flow } = this.state;
    const { locks: order } = flow;
    // An overdue handler may never free its key, and the other suspects must not wait for that.
    if (!job.leaving.aborted && overdue.holdsKey(job.orderKey))
      await overdue.whenKeyFree(job.orderKey, job.leaving);
    if (job.leaving.aborted || !(await order.acquire(SUSPECTS))) return;
    job.onAttempted = (): void => {
      job.onAttempted = ignore;
      order.release(SUSPECTS);
    };
    await sleep(this.parts.transport.clock, BETWEEN_SUSPECTS, job.leaving);
    await this.runner.run(job).finally(() => job.onAttempted());
  }

  /** For `orderBy`. While one message waits for memory, all after it wait too, or they would overtake it. */
  private roomToDecode(
    arrival: IncomingMessage,
    route: HandlerRoute,
    leaving: AbortSignal,
  ): ReleaseMemory | Promise<ReleaseMemory | undefined> {
    const { locks: order } = this.state.flow;
    const size = decodedSize(arrival, this.parts.codecs);
    if (size === 0 && !order.isLocked(DECODING)) return ignore;

    return Promise.resolve(order.acquire(DECODING)).then(async (isNext) => {
      if (!isNext) return undefined;
      const release =
        size === 0 ? ignore : await decodeBudget.acquire(size, !!route.handler.responder, leaving);
      const done = (): void => {
        release?.();
        order.release(DECODING);
      };
      if (release) return done;
      done();
      return undefined;
    });
  }

  private async acquit(arrival: IncomingMessage, leaving: AbortSignal): Promise<void> {
    if (leaving.aborted && arrival.delivery.held && !this.state.streamOffsets)
      await this.runner.settle(arrival, resetCrashCount(arrival), leaving);
  }

  /** A caller is told, as of any other failure. */
  private async refuse(
    arrival: IncomingMessage,
    route: HandlerRoute,
    error: unknown,
  ): Promise<AttemptResult> {
    const { responder } = route.handler;
    if (!responder) return { kind: 'failed', error };
    const attempt = new Attempt(arrival, route, arrival.attempts + 1, this.parts);
    await attempt.run(() => responder.serve(attempt, () => Promise.reject(error)));
    return attempt.result;
  }

  /** For a message that cannot even reach its handler. */
  private async turnAway(
    arrival: IncomingMessage,
    result: AttemptResult,
    leaving: AbortSignal,
  ): Promise<void> {
    const outcome = this.runner.decide(result, arrival, arrival.attempts + 1, false);
    if ((await this.runner.settle(arrival, outcome, leaving)) || !canRunInPlace(outcome)) return;
    if (arrival.delivery.held) await this.route({ ...arrival, attempts: outcome.attempts }, leaving);
  }

  private orderKeyOf(arrival: IncomingMessage, { handler }: HandlerRoute): unknown {
    const { orderBy } = handler.options;
    if (!orderBy) return this.state.streamOffsets && WHOLE_STREAM;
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
        `The orderBy of ${handler.name} threw: ${errorMessage(cause)}`,
        undefined,
        { cause },
      );
    }
  }
}
