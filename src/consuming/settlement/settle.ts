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
  readonly arrival: IncomingMessage;
  readonly parts: ConsumerDependencies;
  readonly copies: Republisher;
  /** Cuts every pause short. */
  readonly leaving: AbortSignal;
}

/**
 * The one place that settles a delivery. Resolves to whether the message is dealt with: if not, the broker still
 * has it. A retry whose copy was not accepted resolves to false once it is due, to run in place. Never rejects.
 */
export async function settle(outcome: Settlement, settling: SettleContext): Promise<boolean> {
  switch (outcome.kind) {
    case 'leave':
      return false;
    case 'ack':
      return ack(settling);
    case 'repeat':
      reportRetry(outcome, settling);
      if (outcome.delay > 0)
        await sleepAtLeast(settling.parts.transport.clock, outcome.delay, settling.leaving);
      return false;
    case 'retry':
      return retry(outcome, settling);
    case 'requeue':
    case 'requeue-copy':
      return requeue(outcome, settling);
    case 'reject':
      return (await reject(settling)) || park(outcome, settling);
    case 'park':
      return park(outcome, settling);
    case 'drop':
      report('message.dropped', outcome, settling);
      return ack(settling);
  }
}

function ack({ arrival }: SettleContext): true {
  arrival.delivery.ack();
  return true;
}

async function retry(outcome: Retry, settling: SettleContext): Promise<boolean> {
  const { arrival, copies, leaving } = settling;
  const { attempts, delay, returns } = outcome;
  const notes = { [Header.attempts]: attempts, [Header.returns]: returns };
  // A suspect's copy is only a count. If that cannot be written, the message is better run than held.
  const isSent = await (returns === undefined
    ? copies.retry(arrival, notes, delay, leaving)
    : copies.retryOnce(arrival, notes, delay));
  if (isSent || (arrival.delivery.held && !leaving.aborted)) reportRetry(outcome, settling);
  else reportIfLost(attempts, outcome.failure?.error ?? 'the handler called ctx.requeue()', settling);
  return isSent && ack(settling);
}

async function requeue({ kind, attempts, delay }: Requeue, settling: SettleContext): Promise<boolean> {
  const { arrival, parts, copies, leaving } = settling;
  const { delivery, queue } = arrival;
  await sleep(parts.transport.clock, delay, leaving);
  if (kind === 'requeue-copy') {
    // With `returns`, the copy counts as redelivered.
    const notes = { [Header.attempts]: attempts, [Header.returns]: 0 };
    return (await copies.retry(arrival, notes, 0, leaving)) && ack(settling);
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

async function park(outcome: GiveUp, settling: SettleContext): Promise<boolean> {
  const { arrival, parts, copies, leaving } = settling;
  const { parkIn, type, consume } = arrival.queue;
  if (parkIn !== undefined) {
    const notes = failureHeaders(outcome, parts.transport.clock.now(), consume.stackTrace);
    if (!(await copies.park(arrival, parkIn, notes, leaving))) {
      reportIfLost(outcome.attempts, outcome.error, settling);
      return false;
    }
    report('message.parked', outcome, settling);
    return ack(settling);
  }
  // Neither a stream nor a consumer without acks can reject.
  if (type === 'stream' || consume.ack === 'none') return settle({ ...outcome, kind: 'drop' }, settling);
  if (!arrival.delivery.held) return false;
  report('message.rejected', outcome, settling);
  if (!(await reject(settling))) arrival.delivery.reject();
  return true;
}

/** False if the message could not be dead-lettered as its original would have been. */
async function reject(settling: SettleContext): Promise<boolean> {
  const { arrival, parts, copies } = settling;
  const { delivery, queue } = arrival;
  const { routing: links } = parts.plan();
  const route = links.deadLetterRoute(queue);
  if (route && delivery.held) {
    const { exchange, routingKey = deadLetterKeyOf(delivery, delivery.properties.headers, queue.name) } =
      route;
    // A copy that was sent by name has the queue's name as its key, and the broker would route it by that.
    if (route.routingKey === undefined && routingKey !== delivery.routingKey)
      return (await copies.deadLetter(arrival, exchange)) && ack(settling);
    if (reachesNoQueue(links, { exchange, routingKey })) {
      copies.warnOnce(
        'unroutable',
        `A rejected message is dead-lettered to ${describeAddress({ exchange, routingKey })}, which reaches no ` +
          'queue of this configuration. Unless another service has bound one, it cannot arrive: bind a queue',
      );
    }
  }
  delivery.reject();
  return true;
}

function reportRetry({ attempts, delay, failure }: Retry, { arrival, parts }: SettleContext): void {
  if (failure)
    parts.report({ type: 'message.retried', ...toMessageFailure(arrival, attempts, failure.error), delay });
}

/** For a message that is let go without its copy. Without acks, the broker cannot deliver it again. */
function reportIfLost(attempts: number, error: unknown, settling: SettleContext): void {
  if (settling.arrival.queue.consume.ack === 'none')
    report('message.dropped', { attempts, reason: 'copy-refused', error }, settling);
}

function report(
  type: 'message.parked' | 'message.dropped' | 'message.rejected',
  { attempts, reason, error }: Omit<GiveUp, 'kind'>,
  { arrival, parts }: SettleContext,
): void {
  parts.report({ type, ...toMessageFailure(arrival, attempts, error), reason });
}
