import { PermanentError } from '../../util/errors.js';

/** The error for a message that cannot reach its handler, such as an invalid payload. It is never retried. */
export class BadMessage extends PermanentError {
  /** The details in a form that may be logged. */
  readonly loggedDetails: readonly string[];

  /** `details` may quote the payload, so it goes to the parked copy or the RPC caller, but never to the log. */
  constructor(
    readonly reason: 'undecodable' | 'invalid' | 'forbidden' | 'no-message-id' | 'unhandled',
    message: string,
    readonly details?: readonly string[],
    options?: ErrorOptions & { readonly loggedDetails?: readonly string[] },
  ) {
    super(message, options);
    this.loggedDetails = options?.loggedDetails ?? [];
  }
}
