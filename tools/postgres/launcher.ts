import { randomBytes } from 'node:crypto';
import { chown, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Client } from 'pg';
import { freePort } from '../broker/ports.js';
import { ServerLog } from '../server-log.js';
import { temporaryFolder, type TemporaryFolder, type SpawnedProcess } from '../cleanup-on-exit.js';
import { findPostgres } from './installation.js';

/** PostgreSQL refuses to run as root. */
const NOBODY = { uid: 65534, gid: 65534 };

const SETTINGS = {
  listen_addresses: '127.0.0.1',
  unix_socket_directories: '',
  // Keeps shared memory in the data folder, so that a killed server leaves nothing in /dev/shm.
  dynamic_shared_memory_type: 'mmap',
};

export interface PostgresOptions {
  /** Extra postgresql.conf settings. `fsync: 'off'` is faster, and `kill` still loses no data with it. */
  settings?: Record<string, string | number>;
  /** The folder of `postgres` and `initdb`. By default whatever is found first. */
  programs?: string;
}

/** Starts a throwaway PostgreSQL on a free loopback port. Neither it nor its data outlives this process. */
export async function startPostgres({ settings, programs }: PostgresOptions = {}): Promise<Postgres> {
  const found = programs ?? (await findPostgres());
  const all = { ...SETTINGS, ...settings, port: await freePort() };
  const postgres = new Postgres(found, await temporaryFolder('postgres'), all);
  try {
    await postgres.create();
    await postgres.restart();
    return postgres;
  } catch (error) {
    await postgres.stop();
    throw error;
  }
}

export class Postgres {
  /** The connection URL for the superuser, whose password is random. */
  readonly url: string;
  private readonly password = randomBytes(12).toString('hex');
  private readonly user = process.getuid?.() === 0 ? NOBODY : undefined;
  private readonly log: ServerLog;
  private server?: SpawnedProcess;

  constructor(
    private readonly programs: string,
    private readonly folder: TemporaryFolder,
    private readonly settings: Record<string, string | number> & { port: number },
  ) {
    this.url = `postgres://postgres:${this.password}@127.0.0.1:${settings.port}/postgres`;
    const env = { PATH: process.env.PATH, LC_ALL: 'C' };
    this.log = new ServerLog('PostgreSQL', { cwd: folder.path, env, ...this.user });
  }

  /** Creates the data folder with `initdb`. */
  async create(): Promise<void> {
    if (this.user) await chown(this.folder.path, this.user.uid, this.user.gid);
    await writeFile(join(this.folder.path, 'password'), this.password, { mode: 0o644 });
    const access = ['--username=postgres', '--pwfile=password', '--auth=password'];
    const initdb = [
      join(this.programs, 'initdb'),
      '--pgdata=data',
      '--encoding=UTF8',
      '--no-sync',
      ...access,
    ];
    if ((await this.log.run(initdb).exited) !== 0) throw this.log.failure('could not make its data folder');
  }

  /**
   * Ends every process of the server at once, with no checkpoint, as a crash would. Its data stays for
   * `restart`. SIGKILL would end the first process alone, and let the others finish their statements.
   */
  async kill(): Promise<void> {
    await this.server?.kill('SIGQUIT');
  }

  /** Kills the server if it runs, starts it on the same port and data, and waits until it has recovered. */
  async restart(): Promise<void> {
    await this.kill();
    const settings = Object.entries(this.settings).map(([name, value]) => `--${name}=${value}`);
    this.server = this.log.run([join(this.programs, 'postgres'), '-D', 'data', ...settings]);
    await this.log.untilReady(this.server, async () => {
      const client = new Client({ connectionString: this.url, connectionTimeoutMillis: 5_000 });
      await client.connect().finally(() => client.end());
    });
  }

  /** Ends the server, and removes its data. */
  async stop(): Promise<void> {
    await this.kill();
    await this.folder.remove();
  }
}
