import { RabbitError } from '../../util/errors.js';

const CODES = { ACCESS_REFUSED: 403, NOT_FOUND: 404, RESOURCE_LOCKED: 405, PRECONDITION_FAILED: 406 };

/** A channel error with RabbitMQ's own code and text, so that both transports produce the same error messages. */
export class ChannelError extends Error {
  readonly code: number;
  readonly text = this.message;

  constructor(name: keyof typeof CODES, text: string) {
    super(`${name} - ${text}`);
    this.code = CODES[name];
  }
}

export function inVhost(kind: string, name: string): string {
  return `${kind} '${name}' in vhost '/'`;
}

export function notModelled(what: string): RabbitError {
  return new RabbitError(
    'INVALID_CONFIG',
    `MemoryBroker does not model ${what}. Leave it out of this test's configuration, or test on a real RabbitMQ.`,
  );
}
