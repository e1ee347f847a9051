import { PermanentError } from '../../util/errors.js';

/** A message that never reached its handler, and that no further attempt would get there. */
export class BadMessage extends PermanentError {
  /** `details` may quote the payload, so it goes to the parked copy or the caller, and never to the log. */
  constructor(
    readonly reason: 'undecodable' | 'invalid' | 'forbidden' | 'no-message-id' | 'unhandled',
    message: string,
    readonly details?: readonly string[],
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}
