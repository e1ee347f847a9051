import type { MessageHeaders } from './message.js';

/** The headers that this library writes. Stored messages keep them across upgrades, so the names must not change. */
export const Header = {
  originalExchange: 'x-original-exchange',
  originalRoutingKey: 'x-original-routingKey',
  exceptionMessage: 'x-exception-message',
  exceptionType: 'x-exception-type',
  exceptionStack: 'x-exception-stacktrace',
  queue: 'x-warren-queue',
  deadLetterKey: 'x-warren-dead-letter-key',
  attempts: 'x-warren-attempts',
  returns: 'x-warren-returns',
  reason: 'x-warren-reason',
  failedAt: 'x-warren-failed-at',
  droppedHeaders: 'x-warren-dropped-headers',
  movedFrom: 'x-warren-moved-from',
  userId: 'x-warren-user-id',
  cc: 'x-warren-cc',
  timeout: 'x-warren-timeout',
  deadline: 'x-warren-deadline',
  error: 'x-warren-error',
  stream: 'x-warren-stream',
  sequence: 'x-warren-sequence',
  end: 'x-warren-end',
} as const;

const WARREN_HEADERS = /^x-warren-/;

const EXCEPTION_HEADERS = /^x-exception-(message|type|stacktrace)$/;
const DELIVERY_HISTORY_HEADERS =
  /^x-(death$|first-death-|last-death-|delivery-count$|acquired-count$|stream-offset$|warren-delay-)/;

const ORIGINAL_ADDRESS_HEADERS = /^x-original-(exchange|routingkey)$/i;

/** Whether the broker or this library sets the header to record what happened to one message. */
export function describesOneDelivery(name: string): boolean {
  const kinds = [WARREN_HEADERS, EXCEPTION_HEADERS, DELIVERY_HISTORY_HEADERS, ORIGINAL_ADDRESS_HEADERS];
  return kinds.some((names) => names.test(name));
}

/**
 * Removes the headers that the broker and the delay ladder added in transit. A message that keeps `x-death` looks like
 * a dead-letter cycle to the broker, and never leaves the delay ladder.
 */
export function withoutDeliveryHistory(headers: MessageHeaders): MessageHeaders {
  return without(headers, DELIVERY_HISTORY_HEADERS);
}

/**
 * Removes the x-warren-* headers, so that a new message that reuses a delivery's headers does not inherit its attempts.
 */
export function withoutWarrenHeaders(headers: MessageHeaders): MessageHeaders {
  return without(headers, WARREN_HEADERS);
}

/** Removes the x-exception-* headers, so that a republished copy does not describe an earlier failure. */
export function withoutExceptionHeaders(headers: MessageHeaders): MessageHeaders {
  return without(headers, EXCEPTION_HEADERS);
}

export function isWarrenHeader(name: string): boolean {
  return WARREN_HEADERS.test(name);
}

/** Returns the same object if there is nothing to remove. */
function without(headers: MessageHeaders, names: RegExp): MessageHeaders {
  if (!Object.keys(headers).some((name) => names.test(name))) return headers;
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !names.test(name)));
}

/** Reads a header as a non-negative integer. Returns undefined if it holds anything else. */
export function readCountHeader(headers: MessageHeaders, name: string): number | undefined {
  const value = headers[name];
  const count = typeof value === 'string' && /^\d{1,15}$/.test(value) ? Number(value) : value;
  return typeof count === 'number' && Number.isSafeInteger(count) && count >= 0 ? count : undefined;
}
