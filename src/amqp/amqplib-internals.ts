// All that reaches past amqplib's public API. `test/integration/amqp/driver-internals.spec.ts` fails when it changes.
import type { EventEmitter } from 'node:events';
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { type Channel, type ChannelModel, type ConfirmChannel, connect } from 'amqplib';
import type { OutgoingMessage } from '../message/message.js';

interface ConnectionInternals {
  readonly stream: Socket;
  readonly expectSocketClose: boolean;
  readonly frameMax: number;
  readonly muxer: { readonly blocked: boolean; readonly newStreams: Duplex[]; _readIncoming(): void };
  readonly channels: readonly ({ readonly buffer: Duplex } | null)[];
  readonly freeChannels: { set(channel: number): void; clear(channel: number): void };
  releaseChannel(channel: number): void;
}

interface OpeningConnection extends EventEmitter {
  readonly heartbeater?: { clear(): void } | null;
  open(
    this: OpeningConnection,
    fields: { clientProperties?: { connection_name?: unknown } },
    done: (error: unknown, ok?: unknown) => void,
  ): void;
}

interface ChannelInternals {
  readonly ch: number;
  readonly connection: ConnectionInternals;
  rpc(method: number, fields: object, expect: number): Promise<unknown>;
  sendMessage(fields: object, properties: object, content: Buffer): boolean;
  pushConfirmCallback(): void;
}

export function patchConnection(model: ChannelModel): void {
  const connection = model.connection as unknown as ConnectionInternals;
  guardOpen(Object.getPrototypeOf(connection) as OpeningConnection);
  delayChannelNumberReuse(connection);
  batchSocketWrites(connection);
}

/** The largest frame that the broker takes on this connection. */
export function frameBytesOf(model: ChannelModel): number {
  return (model.connection as unknown as ConnectionInternals).frameMax;
}

export function bytesReadOf(model: ChannelModel): number {
  return (model.connection as unknown as ConnectionInternals).stream.bytesRead;
}

/** How the name of each of our connections starts. */
export const CONNECTION_NAME = 'nestjs-warren';

/**
 * amqplib reads what comes with the end of the handshake before anyone can listen, so an error in it is an uncaught
 * exception. This makes it a failed attempt to connect.
 *
 * amqplib does not export the class, so it is found through the module cache. A bundle has none: there the class is
 * guarded once a first connection has opened.
 */
export function catchHandshakeErrors(): void {
  const entry = Object.values(createRequire(process.execPath).cache).find(
    (module) => module?.filename?.endsWith('channel_api.js') && module.exports.connect === connect,
  );
  if (entry) guardOpen(createRequire(entry.filename)('./lib/connection.js').Connection.prototype);
}

const guarded = new WeakSet<OpeningConnection>();

function guardOpen(prototype: OpeningConnection): void {
  if (guarded.has(prototype)) return;
  guarded.add(prototype);
  // oxlint-disable-next-line typescript/unbound-method -- it is called with its `this`
  const { open } = prototype;
  prototype.open = function (fields, done): void {
    const isOurs = String(fields.clientProperties?.connection_name).startsWith(CONNECTION_NAME);
    if (!isOurs) return open.call(this, fields, done);
    let early: unknown;
    this.on('error', (error) => (early ??= error));
    open.call(this, fields, (error, ok) => {
      if (early) this.heartbeater?.clear();
      done(early ?? error, ok);
    });
  };
}

/**
 * A close that arrives together with the end of the handshake is over before anyone can listen for it. This tells
 * the listeners of now, and says whether there was one.
 */
export function repeatMissedClose(model: ChannelModel): boolean {
  const { expectSocketClose } = model.connection as unknown as ConnectionInternals;
  if (expectSocketClose) model.emit('close', new Error('the broker closed it at once'));
  return expectSocketClose;
}

/**
 * amqplib frees a closed channel's number while its frames still wait to be written. A new channel with that
 * number would overtake them, and the broker would close the whole connection.
 */
function delayChannelNumberReuse(connection: ConnectionInternals): void {
  const release = connection.releaseChannel.bind(connection);
  connection.releaseChannel = (channel: number): void => {
    connection.channels[channel]?.buffer.once('end', () => connection.freeChannels.clear(channel));
    release(channel);
    connection.freeChannels.set(channel);
  };
}

/** amqplib makes one system call for each frame. */
function batchSocketWrites({ muxer, stream }: ConnectionInternals): void {
  // oxlint-disable-next-line no-underscore-dangle -- amqplib's name
  const write = muxer._readIncoming.bind(muxer);
  // oxlint-disable-next-line no-underscore-dangle -- amqplib's name
  muxer._readIncoming = (): void => {
    stream.cork();
    write();
    stream.uncork();
  };
}

/**
 * As `channel.publish`, for a checked message. That makes each message's headers the prototype of another object,
 * which is slow in V8.
 */
export function publishChecked(channel: ConfirmChannel, message: OutgoingMessage): boolean {
  const internals = channel as unknown as ChannelInternals;
  const hasRoom = internals.sendMessage(message, message.properties, message.content);
  internals.pushConfirmCallback();
  return hasRoom;
}

/** Writes what the channel holds now, and not at the end of the turn. Returns whether it then has room for more. */
export function flushChannel(channel: Channel): boolean {
  const { connection, ch } = channel as unknown as ChannelInternals;
  const { buffer } = connection.channels[ch]!;
  if (!connection.muxer.blocked) {
    connection.muxer.newStreams.push(buffer);
    // oxlint-disable-next-line no-underscore-dangle -- amqplib's name
    connection.muxer._readIncoming();
  }
  return !buffer.writableNeedDrain;
}

const TX_CLASS = 90;
const TX_METHODS = { select: 10, commit: 20, rollback: 30 } as const;

/** amqplib has no transaction methods. Each is answered by the method with the next number. */
export async function tx(channel: Channel, method: keyof typeof TX_METHODS): Promise<void> {
  const id = (TX_CLASS << 16) | TX_METHODS[method];
  await (channel as unknown as ChannelInternals).rpc(id, {}, id + 1);
}
