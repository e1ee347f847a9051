import { describeAddress, type OutgoingMessage, printable, quote } from '../message/message.js';
import {
  type Declaration,
  type ExchangeDeclaration,
  type LazyTopology,
  type OptionalSteps,
  type QueueDeclaration,
  targetOfStep,
} from '../topology/declaration.js';
import { describeDestination } from '../topology/delay-ladder.js';
import { partitionsOfRouter, queueOfEntry } from '../topology/partition-names.js';
import { isForwardingQueue } from '../topology/partitions.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import { parseArgumentMismatch } from './argument-mismatch.js';
import { describeDifference } from './describe-difference.js';
import type { Difference } from './maintenance.js';

/** The reply code and text with which the broker closed a channel or a connection. */
export interface CloseReason {
  readonly code: number;
  readonly text: string;
}

const ACCESS_REFUSED = 403;
export const NOT_FOUND = 404;
export const RESOURCE_LOCKED = 405;
export const PRECONDITION_FAILED = 406;
const CONNECTION_FORCED = 320;
const INTERNAL_ERROR = 541;

/** Extracts the broker's reply code and text from an error. Undefined if it has none, as after a network failure. */
export function closeReasonOf(failure: unknown): CloseReason | undefined {
  const code = (failure as { code?: unknown } | undefined)?.code;
  if (typeof code !== 'number') return undefined;
  const message = errorMessage(failure);
  return { code, text: printable(/with message "(.*)"$/s.exec(message)?.[1] ?? message) };
}

/** The close reason, if the broker closed the connection because of something we sent and would do so again. */
export function connectionRefusalOf(failure: unknown): CloseReason | undefined {
  const refusal = closeReasonOf(failure);
  return refusal?.code === CONNECTION_FORCED || internalErrorOf(failure) ? undefined : refusal;
}

/** The close reason, if the broker closed the connection with INTERNAL_ERROR, which our call may have triggered. */
export function internalErrorOf(failure: unknown): CloseReason | undefined {
  const refusal = closeReasonOf(failure);
  return refusal?.code === INTERNAL_ERROR && !refusal.text.includes('deprecated') ? refusal : undefined;
}

/** Whether the broker would refuse every message to this exchange. Topic permissions only affect some routing keys. */
export function refusesExchange({ code, text }: CloseReason): boolean {
  return code === NOT_FOUND || (code === ACCESS_REFUSED && !text.includes('access to topic'));
}

export function refusedPublish(message: OutgoingMessage, { code, text }: CloseReason): RabbitError {
  const advice =
    code === NOT_FOUND
      ? 'Declare the exchange, or correct its name.'
      : code === ACCESS_REFUSED
        ? "Check the user's write permission, and that the exchange is not internal."
        : "Check the message against the broker's limits.";
  return new RabbitError('REFUSED', `${refusalOf(message)}: ${text}. ${advice}`);
}

/** Whether `error` says that the user has no permission to publish this message. */
export function isAccessRefusal(error: unknown, message: OutgoingMessage): error is RabbitError {
  return error instanceof RabbitError && error.message.startsWith(`${refusalOf(message)}: ACCESS_REFUSED`);
}

function refusalOf(message: OutgoingMessage): string {
  return `The broker refused the message to ${describeAddress(message)}`;
}

export function notSent(message: OutgoingMessage, why: string): RabbitError {
  return new RabbitError('NOT_SENT', `The message to ${describeDestination(message)} was not sent: ${why}.`);
}

export const CHANNEL_CLOSED = 'the connection or the channel that it was sent on has closed';

export function interruptedRequest(request: OutgoingMessage, why: string): RabbitError {
  const subject = `The request to ${describeAddress(request)}`;
  return new RabbitError('RPC_INTERRUPTED', `${subject} can no longer be answered: ${why}. It may have run.`);
}

export function headersTooLarge(message: OutgoingMessage, frameBytes: number): RabbitError {
  return new RabbitError(
    'REFUSED',
    `The headers of the message to ${describeDestination(message)} do not fit the broker's frame_max ` +
      `(${frameBytes} bytes). Move data to the payload, or raise that limit, and connection.frameMax if it is set.`,
  );
}

export function nackedPublish(message: OutgoingMessage): RabbitError {
  return new RabbitError(
    'REFUSED',
    `A queue refused the message to ${describeAddress(message)}: it is full or unavailable. ` +
      'It may still have been delivered. Try again later, with the same messageId.',
  );
}

export function crashedPublish(message: OutgoingMessage, { text }: CloseReason): RabbitError {
  return new RabbitError(
    'UNCONFIRMED',
    `The broker failed and closed the connection (${text}), possibly because of the message to ` +
      `${describeAddress(message)}, which is not sent again. It may have arrived. See the broker's log.`,
  );
}

export function unroutable(message: { exchange: string; routingKey: string }): RabbitError {
  const advice =
    message.exchange === ''
      ? 'Declare the queue, or correct its name.'
      : 'Add a binding, or pass mandatory: false.';
  return new RabbitError(
    'UNROUTABLE',
    `No queue matched the message to ${describeAddress(message)}. ${advice}`,
  );
}

/** The error for a delayed message when a part of the delay ladder could not be declared. */
export function failedDelay(part: LazyTopology, cause: RabbitError): RabbitError {
  const isMissing = cause.code === 'TOPOLOGY_MISMATCH' && cause.message.includes('NOT_FOUND');
  const code = part.isTargetQueue && isMissing ? 'UNROUTABLE' : 'REFUSED';
  return new RabbitError(code, `The message cannot be delayed. ${cause.message}`, { cause });
}

export function refusedTransaction({ text }: CloseReason): RabbitError {
  const outcome = text.includes('partial')
    ? 'A queue is full or unavailable; the other queues kept their messages'
    : 'Nothing was delivered';
  return new RabbitError('REFUSED', `The broker refused the transaction: ${text}. ${outcome}.`);
}

export function partlyUnroutable(returned: RabbitError): RabbitError {
  return new RabbitError('UNROUTABLE', `${returned.message} The rest of the transaction was committed.`);
}

/** The error for a failed broker call. `doing` describes the call, such as `consume queue "orders"`. */
export function failedCall(doing: string, failure: unknown): RabbitError {
  const refusal = closeReasonOf(failure);
  if (!refusal) return new RabbitError('CONNECTION_FAILED', `Could not ${doing}: ${errorMessage(failure)}.`);
  if (refusal.code === ACCESS_REFUSED) {
    return new RabbitError(
      'ACCESS_REFUSED',
      `Not allowed to ${doing}: ${refusal.text}. Check the user's permissions.`,
    );
  }
  return new RabbitError('REFUSED', `The broker refused to ${doing}: ${refusal.text}.`);
}

export function shutdownError(): RabbitError {
  return new RabbitError(
    'CONNECTION_FAILED',
    'The connection to RabbitMQ is closed, because the app has shut down.',
  );
}

export function failedConsume(queue: string, internalError: CloseReason): RabbitError {
  return new RabbitError(
    'CONNECTION_FAILED',
    `The broker failed and closed the connection when asked to consume queue ${quote(queue)}: ${internalError.text}. ` +
      'A quorum queue is unavailable while a majority of its nodes are down: start them.',
  );
}

export function failedDeclaration(step: Exclude<Declaration, OptionalSteps>, failure: unknown): RabbitError {
  const target = targetOfStep(step);
  const subject = `${target.kind} ${quote(target.name)}`;
  const doing =
    step.kind === 'binding'
      ? `bind ${subject} to exchange ${quote(step.source)}`
      : `${step.kind === 'check' ? 'find' : 'declare'} ${subject}`;
  const refusal = closeReasonOf(failure);
  if (!refusal) return failedCall(doing, failure);
  const isMissing = refusal.code === ACCESS_REFUSED || refusal.code === NOT_FOUND;
  const parking = isMissing && target.kind === 'queue' && target.name.endsWith('.dlq') ? PARKING_ADVICE : '';
  if (refusal.code === ACCESS_REFUSED)
    return new RabbitError('ACCESS_REFUSED', failedCall(doing, failure).message + parking);
  if (isQueueUnavailable(refusal))
    return new RabbitError('CONNECTION_FAILED', `Cannot ${doing}: ${refusal.text}. ${UNAVAILABLE_ADVICE}`);
  return new RabbitError('TOPOLOGY_MISMATCH', `Cannot ${doing}: ${explainMismatch(refusal, step)}${parking}`);
}

const PARKING_ADVICE = ' To consume a queue without a parking queue, set parkIn: false on it.';
const IMPLIED_DEAD_LETTERING =
  'A quorum queue dead-letters to its parking queue unless deadLetter is set, or is false.';
const UNAVAILABLE_ADVICE =
  'A classic queue is unavailable while its node is down: start that node, or use type: quorum.';

export function unresponsiveQueue(name: string): RabbitError {
  return new RabbitError(
    'CONNECTION_FAILED',
    `The broker does not answer for queue ${quote(name)}. ${UNAVAILABLE_ADVICE}`,
  );
}

/** RabbitMQ also answers NOT_FOUND for a queue whose node is down. This tells that case from a deleted queue. */
export function isQueueUnavailable({ code, text }: CloseReason): boolean {
  return code === NOT_FOUND && !/ no (queue|exchange) '/.test(text);
}

function explainPartitionMismatch(
  step: QueueDeclaration | ExchangeDeclaration,
  difference: Difference,
): string | undefined {
  if (step.kind === 'queue')
    return isForwardingQueue(step)
      ? 'it has no partitions on the broker, but has in the configuration.'
      : undefined;
  return partitionsOfRouter(difference.wanted)
    ? `${describeDifference(difference, 'configuration')}.`
    : undefined;
}

function explainMismatch({ code, text }: CloseReason, step: Exclude<Declaration, OptionalSteps>): string {
  if (code === NOT_FOUND)
    return `${text}. Create it first, or describe it in the configuration without declare: false.`;
  if (code === RESOURCE_LOCKED) {
    return `${text}. Another connection holds it exclusively: use perInstance to give each app its own.`;
  }
  if (text.includes('queue limit')) {
    return (
      `${text}. Raise the vhost's max-queues limit, delete unused queues, or set delays.precision: 1s, ` +
      'which needs fewer wait queues.'
    );
  }
  const difference = (step.kind === 'queue' || step.kind === 'exchange') && parseArgumentMismatch(text, step);
  if (!difference) return `${text}. Correct the configuration.`;
  const partitioned = explainPartitionMismatch(step, difference);
  if (partitioned)
    return `${partitioned} Nothing was deleted. Make the configuration match, or run "warren migrate <queue>", which changes it and keeps each key's order.`;
  // The user may never have written these arguments.
  const isImplied =
    /^x-(dead-letter-|overflow)/.test(difference.setting) &&
    step.arguments['x-queue-type'] === 'quorum' &&
    step.arguments['x-dead-letter-exchange'] === '';
  const mayBePartitioned =
    difference.setting === 'x-message-ttl'
      ? difference.found === 0
      : typeof difference.found === 'string' && queueOfEntry(difference.found) !== undefined;
  const change =
    step.kind === 'queue'
      ? 'run "warren migrate <queue>", which changes it and keeps its messages. With onMismatch: warn, the app uses it as it is until then'
      : 'give the exchange a new name';
  return (
    `it exists with other settings: ${describeDifference(difference, 'configuration')}. ` +
    (mayBePartitioned
      ? 'It may have partitions on the broker. '
      : isImplied
        ? `${IMPLIED_DEAD_LETTERING} `
        : '') +
    `Nothing was deleted. Make the configuration match, set declare: false on it, or ${change}.`
  );
}
