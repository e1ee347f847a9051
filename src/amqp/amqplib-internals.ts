// Every use of amqplib's private API is in this file and in amqplib-frames.ts. Tests fail when those internals change.
import type { EventEmitter } from 'node:events';
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import { type Channel, type ChannelModel, connect } from 'amqplib';
import { useOwnFrames } from './amqplib-frames.js';

interface ConnectionInternals {
  readonly stream: Socket;
  readonly expectSocketClose: boolean;
  readonly frameMax: number;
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
  rpc(method: number, fields: object, expect: number): Promise<unknown>;
}

export function patchConnection(model: ChannelModel): void {
  guardOpen(Object.getPrototypeOf(model.connection) as OpeningConnection);
  useOwnFrames(model);
}

export function frameBytesOf(model: ChannelModel): number {
  return (model.connection as unknown as ConnectionInternals).frameMax;
}

export function bytesReadOf(model: ChannelModel): number {
  return (model.connection as unknown as ConnectionInternals).stream.bytesRead;
}

/** The prefix of the `connection_name` of every connection that this package opens. */
export const CONNECTION_NAME = 'nestjs-warren';

/**
 * Turns an error that arrives with the end of the AMQP handshake into a failed connection attempt. amqplib emits it
 * before a listener can be attached, so it would otherwise be an uncaught exception.
 *
 * amqplib does not export its Connection class, so we find it in the module cache. A bundled app has no such cache, and
 * is patched only after its first connection has opened.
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
 * If the broker closed the connection right after the handshake, amqplib emitted `close` before anyone listened. This
 * emits the event again, and returns whether it did.
 */
export function repeatMissedClose(model: ChannelModel): boolean {
  const { expectSocketClose } = model.connection as unknown as ConnectionInternals;
  if (expectSocketClose) model.emit('close', new Error('the broker closed it at once'));
  return expectSocketClose;
}

const TX_CLASS = 90;
const TX_METHODS = { select: 10, commit: 20, rollback: 30 } as const;

/** Sends `tx.select`, `tx.commit` or `tx.rollback`, which amqplib lacks. Each reply has the next method id. */
export async function tx(channel: Channel, method: keyof typeof TX_METHODS): Promise<void> {
  const id = (TX_CLASS << 16) | TX_METHODS[method];
  await (channel as unknown as ChannelInternals).rpc(id, {}, id + 1);
}
