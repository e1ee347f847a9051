import type { ConsumeMiddleware } from '../consuming/handlers/handler.js';
import type { Transport, TransportOptions } from '../transport/transport.js';
import { RabbitError } from '../util/errors.js';
import type { Runtime } from './runtime.js';

/** A replacement for RabbitMQ: a `MemoryBroker` from `nestjs-warren/testing`. */
export interface RabbitTransport {
  /** Internal. The key is a string because a symbol would have different types in the ESM and CommonJS builds. */
  readonly '~transport': unknown;
}

/** The internal side of a `RabbitTransport`. It is an interface because `instanceof` fails across ESM and CommonJS. */
export interface TransportOverride {
  /** Attaches an app. The `runtime` getter works only after the app's `Runtime` has been constructed. */
  attach(runtime: () => Runtime): TransportAttachment;
}

export interface TransportAttachment {
  readonly createTransport: (options: TransportOptions) => Transport;
  /** The outermost consume middleware. It tells `MemoryBroker` which handlers are running. */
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
