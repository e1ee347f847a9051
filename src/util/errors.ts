/** Why a call failed. `docs/errors.md` says what to do about each. */
export type RabbitErrorCode =
  | 'INVALID_CONFIG'
  | 'TOPOLOGY_MISMATCH'
  | 'CONNECTION_FAILED'
  | 'ACCESS_REFUSED'
  | 'INVALID_MESSAGE'
  | 'UNROUTABLE'
  | 'REFUSED'
  | 'NOT_SENT'
  | 'UNCONFIRMED'
  | 'ABORTED'
  | 'BATCH_FAILED'
  | 'RPC_TIMEOUT'
  | 'RPC_INTERRUPTED';

/** The result of publishing one message of a batch. */
export type BatchResult =
  | { readonly status: 'confirmed'; readonly messageId: string }
  | { readonly status: 'failed'; readonly error: RabbitError };

interface RabbitErrorOptions {
  readonly cause?: unknown;
  readonly written?: boolean;
  readonly results?: readonly BatchResult[];
}

/** The error for every failure of this library. Branch on `code`; the message gives the cause and how to fix it. */
export class RabbitError extends Error {
  override readonly name: string = 'RabbitError';
  /** With the code `ABORTED`: whether the message had been written to the broker, and so may have arrived. */
  declare readonly written?: boolean;
  /** With the code `BATCH_FAILED`: the result of each message, in the order in which they were passed. */
  declare readonly results?: readonly BatchResult[];

  constructor(
    readonly code: RabbitErrorCode,
    message: string,
    options: RabbitErrorOptions = {},
  ) {
    super(message, options);
    if (options.written !== undefined) this.written = options.written;
    if (options.results !== undefined) this.results = options.results;
  }
}

/** Throw this from a handler when retrying cannot help: the message is parked immediately. */
export class PermanentError extends Error {
  override readonly name: string = 'PermanentError';
}

/** Throw this from an RPC handler: the caller gets an `RpcError` with the same code, message and details. */
export class RpcError<Details = unknown> extends Error {
  override readonly name: string = 'RpcError';
  /** The status of the `HttpException` that the remote handler threw, if it threw one. */
  declare readonly httpStatus?: number;

  constructor(
    readonly code: string,
    message: string,
    readonly details?: Details,
  ) {
    super(message);
  }
}

/** A copy of the error with other details or another `httpStatus`. */
export function rpcErrorWith(error: RpcError, changes: Pick<RpcError, 'details' | 'httpStatus'>): RpcError {
  const { details, httpStatus } = { details: error.details, httpStatus: error.httpStatus, ...changes };
  const copy = new RpcError(error.code, error.message, details);
  return httpStatus === undefined ? copy : Object.assign(copy, { httpStatus });
}

/** Makes `instanceof` work across the ESM and CommonJS builds, because one process may load both. */
function brand(type: { readonly prototype: object }, name: string): void {
  const mark = Symbol.for(`nestjs-warren.${name}`);
  Object.defineProperty(type.prototype, mark, { value: true });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: object, candidate: unknown): boolean {
      // Subclasses inherit this `instanceof` check, but must not match instances of their sibling classes.
      if (this !== type) return Function.prototype[Symbol.hasInstance].call(this, candidate);
      return typeof candidate === 'object' && candidate !== null && mark in candidate;
    },
  });
}

brand(RabbitError, 'RabbitError');
brand(PermanentError, 'PermanentError');
brand(RpcError, 'RpcError');

/** Returns the message of any thrown value, and never throws itself. */
export function errorMessage(thrown: unknown): string {
  try {
    const message: unknown = (thrown as Partial<Error> | undefined)?.message;
    return typeof message === 'string' && message !== '' ? message : String(thrown);
  } catch {
    return 'a value that has no text';
  }
}

export function abortedError(signal: AbortSignal | undefined, written: boolean): RabbitError {
  const fate = written
    ? 'after the message was written, so it may have arrived'
    : 'before anything was written';
  return new RabbitError('ABORTED', `The caller's signal fired ${fate}.`, { written, cause: signal?.reason });
}

export function hasCode(error: unknown, code: RabbitErrorCode): error is RabbitError {
  return error instanceof RabbitError && error.code === code;
}
