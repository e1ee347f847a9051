import type { ChannelModel } from 'amqplib';
import { RabbitError } from '../util/errors.js';

/** The private members of an amqplib connection that we use, with the type of each. */
const EXPECTED = {
  'stream.write': 'function',
  expectSocketClose: 'boolean',
  frameMax: 'number',
  channels: 'object',
  'unparsed.append': 'function',
  'unparsed.keepOnly': 'function',
  sentSinceLastCheck: 'boolean',
  recvSinceLastCheck: 'boolean',
  recvFrame: 'function',
  accept: 'function',
  freshChannel: 'function',
  sendMethod: 'function',
  sendMessage: 'function',
};

/** Returns an error if amqplib lacks the internals we use, as when an app's `overrides` force another version. */
export function checkAmqplib({ connection }: ChannelModel): RabbitError | undefined {
  const missing = Object.entries(EXPECTED).find(([path, type]) => typeof valueAt(connection, path) !== type);
  if (!missing) return undefined;
  return new RabbitError(
    'INVALID_CONFIG',
    `nestjs-warren is running with an unsupported version of amqplib (its connection lacks ${missing[0]}). ` +
      "Remove amqplib from the app's overrides, resolutions or bundler aliases, and install again.",
  );
}

function valueAt(root: unknown, path: string): unknown {
  return path.split('.').reduce((value, key) => (value as Record<string, unknown> | undefined)?.[key], root);
}
