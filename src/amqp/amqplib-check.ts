import type { ChannelModel } from 'amqplib';
import { RabbitError } from '../util/errors.js';

/** What `driver-internals.ts` uses of a connection, with the type of each. */
const EXPECTED = {
  'stream.cork': 'function',
  expectSocketClose: 'boolean',
  frameMax: 'number',
  'muxer._readIncoming': 'function',
  'muxer.newStreams': 'object',
  channels: 'object',
  'freeChannels.set': 'function',
  'freeChannels.clear': 'function',
  releaseChannel: 'function',
  // Not used, but it tells our version from 0.10, which has all the rest and stops at a deeply nested header.
  _completePendingClose: 'function',
};

/** The error for an amqplib of another shape than ours, as an app's `overrides` can bring in. */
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
