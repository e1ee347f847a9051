import { errorMessage } from './errors.js';

const MAX_CAUSES = 8;
const STACK_FRAME = /^ +at .+$/gm;

/** What a thrown value says of itself. */
export interface ErrorDetails {
  /** The name of its class. Undefined for a value that is no error, such as a string. */
  readonly type: string | undefined;
  readonly message: string;
  /** Each starts with `at`. */
  readonly frames: readonly string[];
}

/** The error, and then its causes. Anything can be thrown, so this never throws itself, and ends on a cycle. */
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

/** As `TypeError: x is not a function`. */
export function describeError({ type, message }: ErrorDetails): string {
  return type === undefined || type === message ? message : `${type}: ${message}`;
}

/** As `caused by TypeError: ...`, for each cause whose message the errors before it do not quote already. */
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

/** Many subclasses set no `name`, and some errors have a name but no class of their own. */
function typeOf(error: unknown): string | undefined {
  if (!isError(error)) return undefined;
  const type: unknown = error.name === 'Error' ? error.constructor.name : error.name;
  return typeof type === 'string' && type !== '' ? type : 'Error';
}

function framesOf(error: unknown): string[] {
  const frames = isError(error) ? String(error.stack).match(STACK_FRAME) : undefined;
  return frames?.map((frame) => frame.trim()) ?? [];
}

/** By its shape, since under Jest the errors of Node's own modules are no instances of `Error`. */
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
