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
    private readonly deps: ConsumerDependencies,
  ) {
    this.runner = new AttemptRunner(state, deps);
  }

  /** Once `leaving` has fired, nothing more starts, and what is unsettled is left for the broker to take back. */
  dispatch(delivery: Delivery, stopSignal: AbortSignal): Promise<void> {
    const incoming = toIncomingMessage(delivery, this.state.queue, this.deps.transport.clock.now());
    const finished = this.route(incoming, stopSignal);
    return incoming.crashCount === 0 ? finished : finished.then(() => this.acquit(incoming, stopSignal));
  }

  private async route(incoming: IncomingMessage, stopSignal: AbortSignal): Promise<void> {
    const { streamOffsets, router, poisonDetector, flow, inPlaceRetries } = this.state;
    const { delivery } = incoming;
    streamOffsets?.markReceived(delivery);
    if (stopSignal.aborted) return;
    if (streamOffsets?.isPending(delivery) === false) return this.runner.skip(incoming, stopSignal);

    const route = router.match(incoming.routingKey);
    if (!route) return this.runner.parkUnhandled(incoming, stopSignal);
    const crashed = delivery.redelivered && poisonDetector.checkRedelivery(incoming, route);
    if (crashed) return this.runner.settle(incoming, crashed, stopSignal).then(ignore);

    const room = route.handler.options.orderBy ? this.roomToDecode(incoming, route, stopSignal) : ignore;
    const decoded = room instanceof Promise ? await room : room;
    if (!decoded) return;
    let orderKey: unknown;
    try {
      orderKey = this.orderKeyOf(incoming, route);
      decoded();
    } catch (error) {
      decoded();
      return this.turnAway(incoming, await this.refuse(incoming, route, error), stopSignal);
    }

    const ordered = orderKey !== undefined;
    if (!ordered && poisonDetector.mustCount(incoming)) {
      const replace = async (settlement: Settlement): Promise<boolean> =>
        stopSignal.aborted || this.runner.settle(incoming, settlement, stopSignal);
      if (await poisonDetector.count(incoming, replace)) return;
    }
    if (!ordered && incoming.crashCount > 0) await poisonDetector.originalsAcked(stopSignal);

    const alone = poisonDetector.mustRunAlone(incoming);
    const job: Job = {
      incoming,
      orderKey,
      stopSignal,
      route,
      alone,
      attempts: incoming.attempts,
      onAttempted: ignore,
    };
    if (ordered && !(await flow.locks.acquire(orderKey))) return;
    try {
      const delay = inPlaceRetries.restore(job);
      if (delay > 0) await sleepAtLeast(this.deps.transport.clock, delay, stopSignal);
      await (alone ? this.runSuspect(job) : this.runner.run(job));
    } finally {
      inPlaceRetries.save(job);
      if (ordered) flow.locks.release(orderKey);
    }
  }

  /** Suspects make their first attempts one at a time. */
  private async runSuspect(job: Job): Promise<void> {
    const { overdue, flow } = this.state;
    const { locks: order } = flow;
    // An overdue handler may never free its key, and the other suspects must not wait for that.
    if (!job.stopSignal.aborted && overdue.holdsKey(job.orderKey))
      await overdue.whenKeyFree(job.orderKey, job.stopSignal);
    if (job.stopSignal.aborted || !(await order.acquire(SUSPECTS))) return;
    job.onAttempted = (): void => {
      job.onAttempted = ignore;
      order.release(SUSPECTS);
    };
    await sleep(this.deps.transport.clock, BETWEEN_SUSPECTS, job.stopSignal);
    await this.runner.run(job).finally(() => job.onAttempted());
  }

  /** For `orderBy`. While one message waits for memory, all after it wait too, or they would overtake it. */
  private roomToDecode(
    incoming: IncomingMessage,
    route: HandlerRoute,
    stopSignal: AbortSignal,
  ): ReleaseMemory | Promise<ReleaseMemory | undefined> {
    const { locks: order } = this.state.flow;
    const size = decodedSize(incoming, this.deps.codecs);
    if (size === 0 && !order.isLocked(DECODING)) return ignore;

    return Promise.resolve(order.acquire(DECODING)).then(async (isNext) => {
      if (!isNext) return undefined;
      const release =
        size === 0 ? ignore : await decodeBudget.acquire(size, !!route.handler.responder, stopSignal);
      const done = (): void => {
        release?.();
        order.release(DECODING);
      };
      if (release) return done;
      done();
      return undefined;
    });
  }

  private async acquit(incoming: IncomingMessage, stopSignal: AbortSignal): Promise<void> {
    if (stopSignal.aborted && incoming.delivery.held && !this.state.streamOffsets)
      await this.runner.settle(incoming, resetCrashCount(incoming), stopSignal);
  }

  /** A caller is told, as of any other failure. */
  private async refuse(
    incoming: IncomingMessage,
    route: HandlerRoute,
    error: unknown,
  ): Promise<AttemptResult> {
    const { responder } = route.handler;
    if (!responder) return { kind: 'failed', error };
    const attempt = new Attempt(incoming, route, incoming.attempts + 1, this.deps);
    await attempt.run(() => responder.serve(attempt, () => Promise.reject(error)));
    return attempt.result;
  }

  /** For a message that cannot even reach its handler. */
  private async turnAway(
    incoming: IncomingMessage,
    result: AttemptResult,
    stopSignal: AbortSignal,
  ): Promise<void> {
    const settlement = this.runner.decide(result, incoming, incoming.attempts + 1, false);
    if ((await this.runner.settle(incoming, settlement, stopSignal)) || !canRunInPlace(settlement)) return;
    if (incoming.delivery.held) await this.route({ ...incoming, attempts: settlement.attempts }, stopSignal);
  }

  private orderKeyOf(incoming: IncomingMessage, { handler }: HandlerRoute): unknown {
    const { orderBy } = handler.options;
    if (!orderBy) return this.state.streamOffsets && WHOLE_STREAM;
    const payload = decode(incoming, this.deps.codecs);
    try {
      const bystander = { signal: new AbortController().signal, setResult: ignore };
      const key = orderBy(payload, new RabbitContext(incoming, incoming.attempts + 1, bystander));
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
