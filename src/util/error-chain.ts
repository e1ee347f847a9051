import { errorMessage } from './errors.js';

const MAX_CAUSES = 8;
const STACK_FRAME = /^ +at .+$/gm;

/** The type, message and stack frames of a thrown value. */
export interface ErrorDetails {
  /** The name of the error's class. Undefined for a thrown value that is not an Error, such as a string. */
  readonly type: string | undefined;
  readonly message: string;
  /** The lines of the stack trace, each starting with `at`. */
  readonly frames: readonly string[];
}

/** Lists an error followed by its causes. Any value can be thrown, so this never throws, and it stops at a cycle. */
export function errorChain(thrown: unknown, hidesCause?: (error: unknown) => boolean): ErrorDetails[] {
  const errors = new Set([thrown]);
  for (const error of errors) {
    const causes = hidesCause?.(error) ? [] : tryOr(() => causesOf(error), []);
    for (const cause of causes) if (errors.size <= MAX_CAUSES) errors.add(cause);
  }
  return Array.from(errors, (error) => ({
    type: tryOr(() => typeOf(error), undefined),
    message: errorMessage(error),
    frames: tryOr(() => framesOf(error), []),
  }));
}

/** Formats an error as one line, such as `TypeError: x is not a function`. */
export function describeError({ type, message }: ErrorDetails): string {
  return type === undefined || type === message ? message : `${type}: ${message}`;
}

/** Formats each cause as `caused by TypeError: ...`, unless the error before it already quotes its message. */
export function describeCauses(chain: readonly ErrorDetails[]): string[] {
  return chain
    .filter(({ message }, index) => index > 0 && !chain[index - 1]!.message.includes(message))
    .map((cause) => `caused by ${describeError(cause)}`);
}

function causesOf(error: unknown): unknown[] {
  const { cause, errors } = error as Partial<AggregateError>;
  const gathered: unknown[] = Array.isArray(errors) ? errors.slice(0, MAX_CAUSES).filter(isError) : [];
  return cause === undefined || cause === null ? gathered : [cause, ...gathered];
}

/** Uses an error's `name`, or its class name if that is just 'Error', because many subclasses do not set `name`. */
function typeOf(error: unknown): string | undefined {
  if (!isError(error)) return undefined;
  const type: unknown = error.name === 'Error' ? error.constructor.name : error.name;
  return typeof type === 'string' && type !== '' ? type : 'Error';
}

function framesOf(error: unknown): string[] {
  const frames = isError(error) ? String(error.stack).match(STACK_FRAME) : undefined;
  return frames?.map((frame) => frame.trim()) ?? [];
}

/** Recognises an error by its shape, because under Jest the errors of Node's own modules fail `instanceof Error`. */
function isError(value: unknown): value is Error {
  return typeof (value as Partial<Error> | null | undefined)?.stack === 'string';
}

function tryOr<T>(read: () => T, otherwise: T): T {
  try {
    return read();
  } catch {
    return otherwise;
  }
}
