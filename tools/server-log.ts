import { closeSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { spawnWithCleanup, type SpawnedProcess, type ProcessOptions } from './cleanup-on-exit.js';

const BOOT_TIMEOUT_MS = 120_000;

/** Runs a server's commands in its folder, and saves their output so that a failed start can be explained. */
export class ServerLog {
  private readonly file: string;

  constructor(
    private readonly name: string,
    private readonly options: Omit<ProcessOptions, 'output'> & { cwd: string },
  ) {
    this.file = join(options.cwd, 'output.log');
  }

  run(command: string[]): SpawnedProcess {
    const output = openSync(this.file, 'a');
    try {
      return spawnWithCleanup(command, { ...this.options, output });
    } finally {
      closeSync(output);
    }
  }

  /** Waits until `connect` succeeds. Fails if the server ends first, or takes too long. */
  async untilReady(server: SpawnedProcess, connect: () => Promise<unknown>): Promise<void> {
    const ended = server.exited.then((code) => `ended with code ${code}`);
    const deadline = Date.now() + BOOT_TIMEOUT_MS;
    while ((await Promise.allSettled([connect()]))[0].status === 'rejected') {
      const failure = Date.now() > deadline ? 'took too long' : await Promise.race([ended, sleep(100)]);
      if (failure) throw this.failure(`${failure} while starting`);
    }
  }

  failure(what: string): Error {
    return new Error(`${this.name} ${what}. Its output:\n${this.read()}`);
  }

  read(): string {
    return readFileSync(this.file, 'utf8');
  }
}
