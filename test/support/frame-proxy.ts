import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import { brokerUrl } from './index.js';

export interface Frame {
  readonly channel: number;
  readonly bytes: Buffer;
  /** Whether the frame carries this AMQP method. Build the argument with `method` from `frames.ts`. */
  is(method: Buffer): boolean;
  /** Writes to the side that this frame came from. */
  answer(bytes: Buffer): void;
}

/**
 * Returns the bytes to forward instead of the frame, or nothing to forward it unchanged. Later frames of the same
 * channel wait until the rule has finished.
 */
export type Rule = (frame: Frame) => Buffer | void | Promise<Buffer | void>;

const PROTOCOL_HEADER = 8;

/** Starts a proxy that parses AMQP frames, so that a test can delay or change the frames of a single channel. */
export async function startFrameProxy(target = brokerUrl) {
  const url = new URL(target);
  const { hostname, port } = url;
  const rules: { toBroker?: Rule; toClient?: Rule } = {};
  const sockets = new Set<Socket>();

  function forward(from: Socket, to: Socket, direction: keyof typeof rules) {
    const channels = new Map<number, Promise<unknown>>();
    let unread = Buffer.alloc(0);
    sockets.add(from.setNoDelay());
    from.on('error', () => to.destroy()).on('close', () => to.end());
    from.on('data', (chunk) => {
      unread = Buffer.concat([unread, chunk]);
      while (unread.length >= 8) {
        const isHeader = unread.toString('latin1', 0, 4) === 'AMQP';
        const size = isHeader ? PROTOCOL_HEADER : unread.readUInt32BE(3) + 8;
        if (unread.length < size) break;
        const bytes = unread.subarray(0, size);
        unread = unread.subarray(size);
        const frame: Frame = {
          channel: isHeader ? 0 : bytes.readUInt16BE(1),
          bytes,
          is: (method) => bytes[0] === 1 && bytes.subarray(7, 11).equals(method),
          answer: (answer) => void from.write(answer),
        };
        const pass = async () => {
          const passed = (await rules[direction]?.(frame)) ?? bytes;
          if (to.writable) to.write(passed);
        };
        channels.set(frame.channel, (channels.get(frame.channel) ?? Promise.resolve()).then(pass));
      }
    });
  }

  const server = createServer((client) => {
    const broker = connect(Number(port), hostname);
    forward(client, broker, 'toBroker');
    forward(broker, client, 'toClient');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const cut = () => sockets.forEach((socket) => socket.destroy());
  onTestFinished(async () => {
    cut();
    await once(server.close(), 'close');
  });

  url.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { url: url.href, rules, cut };
}
