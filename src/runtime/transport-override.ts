import type { ConsumeMiddleware } from '../consuming/handlers/handler.js';
import { RabbitError } from '../util/errors.js';
import type { Transport, TransportOptions } from '../transport/transport.js';
import type { Runtime } from './runtime.js';

/** Something that takes the place of RabbitMQ: a `MemoryBroker` from `nestjs-warren/testing`. */
export interface RabbitTransport {
  /** Not for users. A string, since a symbol would be another type in the ESM and the CommonJS declarations. */
  readonly '~transport': unknown;
}

/** What is behind a `RabbitTransport`. It may come from the package's other build, so no class is relied on. */
export interface TransportOverride {
  /** `runtime` can be called once the attachment's transport has been made. */
  attach(runtime: () => Runtime): TransportAttachment;
}

export interface TransportAttachment {
  readonly createTransport: (options: TransportOptions) => Transport;
  /** Stands outside all other middleware, to tell which handlers are running. */
  readonly trackHandlers: ConsumeMiddleware;
}

export function transportOverrideOf(transport: RabbitTransport | null): TransportOverride {
  const override = transport?.['~transport'] as Partial<TransportOverride> | undefined;
  if (typeof override?.attach === 'function') return override as TransportOverride;
  throw new RabbitError(
    'INVALID_CONFIG',
    'The transport option takes a MemoryBroker from nestjs-warren/testing. Leave it out to use RabbitMQ.',
  );
}
