import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';

/** `TEST_PORTS=12000-14000` keeps runs that share a machine apart. */
const [LOWEST = 10_000, HIGHEST = 32_000] = process.env.TEST_PORTS?.split('-').map(Number) ?? [];

const taken = new Set<number>();

/**
 * A free port on 127.0.0.1. It lies below the range that the kernel gives to outgoing connections, so that
 * none of them takes it while a broker boots or is down for a restart.
 */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(LOWEST, HIGHEST);
    if (taken.has(port)) continue;
    taken.add(port);
    const server = createServer().listen(port, '127.0.0.1');
    try {
      await once(server, 'listening');
      await once(server.close(), 'close');
      return port;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
    }
  }
}
