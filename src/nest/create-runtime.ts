import { Logger } from '@nestjs/common';
import { AmqpTransport } from '../amqp/amqp-transport.js';
import { Configuration, type TopologySource } from '../config/configuration.js';
import type { RabbitEvent } from '../runtime/events.js';
import { Runtime } from '../runtime/runtime.js';
import { DEFAULT_CONNECTION, type RabbitOptions } from './rabbit-module-options.js';
import { translateException } from './translate-exception.js';

interface Surroundings {
  readonly name?: string;
  readonly features?: readonly TopologySource[];
  readonly onEvent?: (event: RabbitEvent) => void;
}

/** The core, on RabbitMQ, with Nest's logger and exceptions. Throws `INVALID_CONFIG`; connects to nothing yet. */
export function createRuntime(
  options: RabbitOptions,
  { name = DEFAULT_CONNECTION, features, onEvent }: Surroundings = {},
): Runtime {
  return new Runtime({
    name,
    configuration: Configuration.load({ file: options.file, config: options.config }, { features }),
    createTransport: (transportOptions) => new AmqpTransport(transportOptions),
    codecs: options.codecs,
    middleware: options.middleware,
    translateError: translateException,
    log: new Logger(name === DEFAULT_CONNECTION ? 'Rabbit' : `Rabbit:${name}`),
    onEvent,
  });
}
