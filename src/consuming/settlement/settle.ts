import { readCountHeader, Header } from '../../message/headers.js';
import { describeAddress } from '../../message/message.js';
import { sleep, sleepAtLeast } from '../../util/async.js';
import { deadLetterKeyOf } from '../../topology/original-address.js';
import { reachesNoQueue } from '../../topology/republish-to-queue.js';
import type { IncomingMessage } from '../delivery/incoming-message.js';
import { type ConsumerDependencies, toMessageFailure } from '../consumer-dependencies.js';
import type { Republisher } from './republisher.js';
import type { Retry, GiveUp, Settlement, Requeue } from './decide.js';
import { failureHeaders } from './failure-headers.js';

export interface SettleContext {
  readonly incoming: IncomingMessage;
  readonly deps: ConsumerDependencies;
  readonly republisher: Republisher;
  /** Cuts every pause short. */
  readonly stopSignal: AbortSignal;
}

/**
 * The one place that settles a delivery. Resolves to whether the message is dealt with: if not, the broker still
 * has it. A retry whose copy was not accepted resolves to false once it is due, to run in place. Never rejects.
 */
export async function settle(settlement: Settlement, settling: SettleContext): Promise<boolean> {
  switch (settlement.kind) {
    case 'leave':
      return false;
    case 'ack':
      return ack(settling);
    case 'retry-in-place':
      reportRetry(settlement, settling);
      if (settlement.delay > 0)
        await sleepAtLeast(settling.deps.transport.clock, settlement.delay, settling.stopSignal);
      return false;
    case 'retry':
      return retry(settlement, settling);
    case 'requeue':
    case 'requeue-copy':
      return requeue(settlement, settling);
    case 'reject':
      return (await reject(settling)) || park(settlement, settling);
    case 'park':
      return park(settlement, settling);
    case 'drop':
      report('message.dropped', settlement, settling);
      return ack(settling);
  }
}

function ack({ incoming }: SettleContext): true {
  incoming.delivery.ack();
  return true;
}

async function retry(settlement: Retry, settling: SettleContext): Promise<boolean> {
  const { incoming, republisher, stopSignal } = settling;
  const { attempts, delay, crashCount } = settlement;
  const extraHeaders = { [Header.attempts]: attempts, [Header.returns]: crashCount };
  // A suspect's copy is only a count. If that cannot be written, the message is better run than held.
  const isSent = await (crashCount === undefined
    ? republisher.retry(incoming, extraHeaders, delay, stopSignal)
    : republisher.retryOnce(incoming, extraHeaders, delay));
  if (isSent || (incoming.delivery.held && !stopSignal.aborted)) reportRetry(settlement, settling);
  else reportIfLost(attempts, settlement.failure?.error ?? 'the handler called ctx.requeue()', settling);
  return isSent && ack(settling);
}

async function requeue({ kind, attempts, delay }: Requeue, settling: SettleContext): Promise<boolean> {
  const { incoming, deps, republisher, stopSignal } = settling;
  const { delivery, queue } = incoming;
  await sleep(deps.transport.clock, delay, stopSignal);
  if (kind === 'requeue-copy') {
    // With `returns`, the copy counts as redelivered.
    const extraHeaders = { [Header.attempts]: attempts, [Header.returns]: 0 };
    return (await republisher.retry(incoming, extraHeaders, 0, stopSignal)) && ack(settling);
  }
  const { deliveryLimit = -1 } = queue;
  const returned = readCountHeader(delivery.properties.headers, 'x-delivery-count') ?? 0;
  if (delivery.held && deliveryLimit >= 0 && returned >= deliveryLimit) {
    const error = `the handler called ctx.requeue(), and the queue's deliveryLimit is ${deliveryLimit}`;
    report('message.rejected', { attempts, reason: 'delivery_limit', error }, settling);
  }
  delivery.requeue();
  return false;
}

async function park(settlement: GiveUp, settling: SettleContext): Promise<boolean> {
  const { incoming, deps, republisher, stopSignal } = settling;
  const { parkIn, type, consume } = incoming.queue;
  if (parkIn !== undefined) {
    const extraHeaders = failureHeaders(settlement, deps.transport.clock.now(), consume.stackTrace);
    if (!(await republisher.park(incoming, parkIn, extraHeaders, stopSignal))) {
      reportIfLost(settlement.attempts, settlement.error, settling);
      return false;
    }
    report('message.parked', settlement, settling);
    return ack(settling);
  }
  // Neither a stream nor a consumer without acks can reject.
  if (type === 'stream' || consume.ack === 'none') return settle({ ...settlement, kind: 'drop' }, settling);
  if (!incoming.delivery.held) return false;
  report('message.rejected', settlement, settling);
  if (!(await reject(settling))) incoming.delivery.reject();
  return true;
}

/** False if the message could not be dead-lettered as its original would have been. */
async function reject(settling: SettleContext): Promise<boolean> {
  const { incoming, deps, republisher } = settling;
  const { delivery, queue } = incoming;
  const { routing: links } = deps.plan();
  const route = links.deadLetterRoute(queue);
  if (route && delivery.held) {
    const { exchange, routingKey = deadLetterKeyOf(delivery, delivery.properties.headers, queue.name) } =
      route;
    // A copy that was sent by name has the queue's name as its key, and the broker would route it by that.
    if (route.routingKey === undefined && routingKey !== delivery.routingKey)
      return (await republisher.deadLetter(incoming, exchange)) && ack(settling);
    if (reachesNoQueue(links, { exchange, routingKey })) {
      republisher.warnOnce(
        'unroutable',
        `A rejected message is dead-lettered to ${describeAddress({ exchange, routingKey })}, which reaches no ` +
          'queue of this configuration. Unless another service has bound one, it cannot arrive: bind a queue',
      );
    }
  }
  delivery.reject();
  return true;
}

function reportRetry({ attempts, delay, failure }: Retry, { incoming, deps }: SettleContext): void {
  if (failure)
    deps.report({ type: 'message.retried', ...toMessageFailure(incoming, attempts, failure.error), delay });
}

/** For a message that is let go without its copy. Without acks, the broker cannot deliver it again. */
function reportIfLost(attempts: number, error: unknown, settling: SettleContext): void {
  if (settling.incoming.queue.consume.ack === 'none')
    report('message.dropped', { attempts, reason: 'copy-refused', error }, settling);
}

function report(
  type: 'message.parked' | 'message.dropped' | 'message.rejected',
  { attempts, reason, error }: Omit<GiveUp, 'kind'>,
  { incoming, deps }: SettleContext,
): void {
  deps.report({ type, ...toMessageFailure(incoming, attempts, error), reason });
}
