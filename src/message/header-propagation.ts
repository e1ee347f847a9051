import { AsyncLocalStorage } from 'node:async_hooks';
import { errorMessage, RabbitError } from '../util/errors.js';
import { HeaderTable, isInt64, isPlainObject } from './header-table.js';
import type { MessageHeaders, MessageProperties } from './message.js';
import { MAX_HEADER_BYTES } from './outgoing-checks.js';
import { isSameHeaderValue } from './same-header-value.js';

/** Header values by their name in lower case. */
type Values = ReadonlyMap<string, unknown>;

/**
 * All connections use one storage, so that a handler on one broker passes its headers to a publish on another. Node
 * starts tracking async context only at the first `run`, which an app without `propagate` never calls.
 */
const storage = new AsyncLocalStorage<Values>();

/** Passes the headers that `propagate` lists from a message, or from `withHeaders`, to what is published meanwhile. */
export class HeaderPropagation {
  /** Each name as it is configured, by its lower case. Names match in any case, because Node lowers those of HTTP. */
  private readonly names: ReadonlyMap<string, string>;

  constructor(names: readonly string[]) {
    this.names = new Map(names.map((name) => [name.toLowerCase(), name]));
  }

  /** Whether the caller runs inside a handler or `withHeaders`, even one without headers. */
  get hasContext(): boolean {
    return storage.getStore() !== undefined;
  }

  current(): MessageHeaders {
    const values = storage.getStore();
    const present = [...this.names].filter(([key]) => values?.get(key) !== undefined);
    return Object.fromEntries(present.map(([key, name]) => [name, values?.get(key)]));
  }

  /** Adds the current headers to an outgoing message. Its own headers win, even those that are set to `undefined`. */
  addTo(properties: MessageProperties): void {
    if (!storage.getStore()?.size) return;
    const own = this.pick(properties.headers);
    const added = Object.entries(this.current()).filter(([name]) => !own.has(name.toLowerCase()));
    properties.headers = { ...Object.fromEntries(added), ...properties.headers };
  }

  /** Runs `work` with these headers on top of the current ones. Throws `INVALID_MESSAGE` if they cannot be sent. */
  withHeaders<T>(headers: object, work: () => T): T {
    if (!isPlainObject(headers)) throw invalidHeaders('the headers must be a plain object');
    const values = this.pick(headers);
    try {
      new HeaderTable(MAX_HEADER_BYTES).copy(Object.fromEntries(values));
    } catch (cause) {
      throw invalidHeaders(errorMessage(cause));
    }
    return storage.run(new Map([...(storage.getStore() ?? []), ...values]), work);
  }

  /**
   * Runs a handler with the headers of its message, and no others. A batch gets only those that are equal in all its
   * messages, so that one tenant's id is never put on another's work.
   */
  whileHandling<T>(messages: readonly ReceivedHeaders[], work: () => T): T {
    const [first = [], ...others] = messages.map((message) => this.pick(message.headers, message));
    const shared = [...first].filter(([key, value]) =>
      others.every((other) => isSameHeaderValue(other.get(key), value)),
    );
    return storage.run(new Map(shared), work);
  }

  /** Returns a function that calls `callback` with the headers that are current now, whoever calls it later. */
  bind<Argument, Result>(callback: (argument: Argument) => Result): (argument: Argument) => Result {
    const values = storage.getStore() ?? new Map();
    return (argument): Result => storage.run(values, callback, argument);
  }

  /** If a header is there in several spellings, the configured one wins. */
  private pick(headers: Readonly<MessageHeaders>, message?: ReceivedHeaders): Values {
    const values = new Map<string, unknown>();
    for (const name of Object.keys(headers)) {
      const key = name.toLowerCase();
      const configured = this.names.get(key);
      if (!configured || (configured !== name && values.has(key))) continue;
      const value = headers[name];
      // A whole number above 2^53, such as a Java `long` id, was rounded when it was decoded.
      const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
      const exact = isRounded ? message?.bigIntHeader?.(name) : undefined;
      values.set(key, isInt64(exact) ? exact : value);
    }
    return values;
  }
}

interface ReceivedHeaders {
  readonly headers: Readonly<MessageHeaders>;
  bigIntHeader?(name: string): bigint | undefined;
}

function invalidHeaders(problem: string): RabbitError {
  return new RabbitError('INVALID_MESSAGE', `withHeaders cannot propagate its headers: ${problem}.`);
}
