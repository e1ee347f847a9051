import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { freePort } from '../broker/ports.js';
import { temporaryFolder } from '../cleanup-on-exit.js';
import { ServerLog } from '../server-log.js';
import { findRedis } from './installation.js';

export interface Redis {
  /** The password is random. */
  readonly connection: { readonly host: string; readonly port: number; readonly password: string };
  readonly version: string;
  /** Ends the server, and removes its data. */
  stop(): Promise<void>;
}

/** Starts a throwaway Redis on a free loopback port. Neither it nor its data outlives this process. */
export async function startRedis(settings: Record<string, string> = {}): Promise<Redis> {
  const program = await findRedis();
  const connection = { host: '127.0.0.1', port: await freePort(), password: randomBytes(12).toString('hex') };
  const all = { ...settings, bind: connection.host, port: connection.port, requirepass: connection.password };
  const folder = await temporaryFolder('redis');
  const lines = Object.entries(all).map(([name, value]) => `${name} "${value}"\n`);
  await writeFile(join(folder.path, 'redis.conf'), lines.join(''));

  const log = new ServerLog('Redis', { cwd: folder.path, env: { PATH: process.env.PATH, LC_ALL: 'C' } });
  const server = log.run([program, 'redis.conf']);
  const stop = (): Promise<void> => server.kill().then(() => folder.remove());
  try {
    await log.untilReady(server, async () => {
      if (!log.read().includes('Ready to accept connections')) throw new Error('Redis is still starting');
    });
  } catch (error) {
    await stop();
    throw error;
  }
  return { connection, version: /version=([\d.]+)/.exec(log.read())?.[1] ?? 'unknown', stop };
}
