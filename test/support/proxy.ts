import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import { brokerUrl } from './broker-url.js';

type Direction = 'toBroker' | 'toClient';
type Mode = 'pass' | 'stall' | 'swallow';

interface Trigger {
  direction: Direction;
  bytes: Buffer | string;
  action: () => unknown;
}

interface Tally {
  direction: Direction;
  bytes: Buffer | string;
  count: number;
}

/** Starts a TCP proxy in front of the broker. A fault applies to open and new connections until `heal` is called. */
export async function startProxy(target = brokerUrl) {
  const { hostname, port } = new URL(target);
  const modes: Record<Direction, Mode> = { toBroker: 'pass', toClient: 'pass' };
  const sources = new Map<Socket, Direction>();
  const swallowed: Record<Direction, number> = { toBroker: 0, toClient: 0 };
  const triggers: Trigger[] = [];
  const tallies: Tally[] = [];
  const withheld: { direction: Direction; end: () => void }[] = [];
  const halfOpen = new Set<Socket>();
  let refusing = false;
  let attempts = 0;

  function forward(from: Socket, to: Socket, direction: Direction) {
    sources.set(from, direction);
    from.setNoDelay();
    from.on('data', (chunk) => {
      for (const tally of tallies)
        if (tally.direction === direction) tally.count += occurrences(tally.bytes, chunk);
      const index = triggers.findIndex(
        (trigger) => trigger.direction === direction && chunk.includes(trigger.bytes),
      );
      const extra = index < 0 ? undefined : triggers.splice(index, 1)[0]!.action();
      if (modes[direction] === 'swallow') swallowed[direction] += chunk.length;
      else if (to.writable) to.write(Buffer.isBuffer(extra) ? Buffer.concat([chunk, extra]) : chunk);
    });
    // A network that drops packets also drops the packet that closes the connection.
    const forwardClose = (end: () => void) =>
      modes[direction] === 'swallow' ? withheld.push({ direction, end }) : end();
    from.on('error', () => forwardClose(() => to.destroy()));
    from.on('close', () => {
      sources.delete(from);
      if (!halfOpen.has(to)) forwardClose(() => to.end());
    });
    if (modes[direction] === 'stall') from.pause();
  }

  const server = createServer((client) => {
    attempts++;
    if (refusing) return void client.resetAndDestroy();
    const broker = connect(Number(port || 5672), hostname);
    forward(client, broker, 'toBroker');
    forward(broker, client, 'toClient');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  function set(mode: Mode, only?: Direction) {
    for (const direction of only ? [only] : (['toBroker', 'toClient'] as const)) modes[direction] = mode;
    for (const [socket, direction] of sources) {
      if (modes[direction] === 'stall') socket.pause();
      else socket.resume();
    }
    for (const held of withheld.splice(0)) {
      if (modes[held.direction] === 'swallow') withheld.push(held);
      else held.end();
    }
  }

  function cut() {
    for (const socket of sources.keys()) socket.destroy();
    sources.clear();
  }

  function cutClientsOnly() {
    const toBroker = [...sources].flatMap(([socket, direction]) =>
      direction === 'toClient' ? [socket] : [],
    );
    for (const socket of toBroker) halfOpen.add(socket);
    for (const socket of sources.keys()) if (!halfOpen.has(socket)) socket.destroy();
    return () => toBroker.forEach((socket) => socket.destroy());
  }

  function refuse() {
    refusing = true;
  }

  function heal() {
    refusing = false;
    set('pass');
  }

  onTestFinished(async () => {
    cut();
    await once(server.close(), 'close');
  });

  const url = new URL(target);
  url.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    /** The target's URL, through the proxy. */
    url: url.href,
    /** Drops every open connection, once. */
    cut,
    /** Closes the client sockets only. The broker's sockets stay open until the returned function is called. */
    cutClientsOnly,
    /** Calls `action` once, just before a chunk with these bytes is forwarded. A Buffer that it returns is appended. */
    when: (direction: Direction, bytes: Trigger['bytes'], action: Trigger['action']) =>
      void triggers.push({ direction, bytes, action }),
    /** Counts how often these bytes arrive from now on, unless they are split between two chunks. */
    tally(direction: Direction, bytes: Tally['bytes']) {
      const tally = { direction, bytes, count: 0 };
      tallies.push(tally);
      return () => tally.count;
    },
    /** Resets new connections, and leaves open ones alone. Together with `cut`, it simulates a broker that is down. */
    refuse,
    /** Holds bytes back until `heal`, in both directions by default. */
    stall: (direction?: Direction) => set('stall', direction),
    /**
     * Discards bytes and hides a close, in both directions by default. This corrupts the AMQP stream, so call `cut`
     * before `heal`.
     */
    swallow: (direction?: Direction) => set('swallow', direction),
    heal,
    /** Connections that are open now. */
    connections: () => [...sources.values()].filter((direction) => direction === 'toBroker').length,
    /** Connections tried so far, refused ones included. */
    attempts: () => attempts,
    /** Bytes discarded so far. */
    swallowed: (direction: Direction) => swallowed[direction],
  };
}

function occurrences(bytes: Buffer | string, chunk: Buffer) {
  let count = 0;
  for (let at = chunk.indexOf(bytes); at >= 0; at = chunk.indexOf(bytes, at + 1)) count++;
  return count;
}
