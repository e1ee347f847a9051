import { Logger } from '@nestjs/common';
import { AmqpTransport } from '../amqp/amqp-transport.js';
import { Configuration, type TopologySource } from '../config/configuration.js';
import type { Listener } from '../runtime/middleware.js';
import { Runtime } from '../runtime/runtime.js';
import { transportOverrideOf } from '../runtime/transport-override.js';
import { exceptionToRpcError } from './exception-to-rpc-error.js';
import { DEFAULT_CONNECTION, type RabbitOptions } from './rabbit-module-options.js';

interface RuntimeContext {
  readonly name?: string;
  readonly features?: readonly TopologySource[];
  readonly onEvent?: Listener;
}

/** Builds a `Runtime` that uses Nest's logger and exceptions. It does not connect yet. Throws `INVALID_CONFIG`. */
export function createRuntime(options: RabbitOptions, context: RuntimeContext = {}): Runtime {
  const { name = DEFAULT_CONNECTION, features, onEvent } = context;
  const { file, config, transport, middleware = {} } = options;
  const override = transport === undefined ? undefined : transportOverrideOf(transport);
  const connectionOptional = override !== undefined;
  const configuration = Configuration.load({ file, config }, { features, connectionOptional });
  const attachment = override?.attach(() => runtime);
  const runtime: Runtime = new Runtime({
    name,
    configuration,
    createTransport: (settings) => attachment?.createTransport(settings) ?? new AmqpTransport(settings),
    codecs: options.codecs,
    middleware: {
      publish: middleware.publish,
      consume: [attachment?.trackHandlers ?? [], middleware.consume ?? []].flat(),
      events: [middleware.events ?? [], onEvent ?? []].flat(),
    },
    translateError: exceptionToRpcError,
    log: new Logger(name === DEFAULT_CONNECTION ? 'Rabbit' : `Rabbit:${name}`),
  });
  return runtime;
}
