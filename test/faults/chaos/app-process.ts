import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { RabbitConfig } from 'nestjs-warren';
import { onTestFinished } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { bundled } from '../../support/bundle.js';
import { repositoryRoot } from '../../support/processes.js';
import type { Ledger } from './ledger.js';
import type { Entry, Order, Role } from './protocol.js';

/** Characters of an app's output that are kept. */
const MOST_OUTPUT = 20_000_000;

/** One app of a run: a process, and after each death the next. */
export class Member {
  isReady = false;
  /** Orders that the process has taken, and not settled. */
  busy = 0;
  /** The events of all its processes, and whatever else they have printed. */
  output = '';
  private child!: ChildProcessWithoutNullStreams;
  private closed?: Promise<unknown>;
  private lives = 0;

  constructor(
    readonly name: string,
    private readonly role: Role,
    private readonly config: RabbitConfig,
    private readonly ledger: Ledger,
  ) {
    onTestFinished(() => this.end('SIGKILL'));
  }

  /** What the ledger calls the present process. */
  get process() {
    return `${this.name}.${this.lives}`;
  }

  get lastWords() {
    return this.output.slice(-20_000).split('\n').slice(-30).join('\n');
  }

  async start() {
    this.lives++;
    this.busy = 0;
    const by = this.process;
    const ready = deferred();
    const program = bundled(join(import.meta.dirname, 'app.ts'));
    const child = (this.child = spawn(process.execPath, [program, this.role], {
      cwd: repositoryRoot,
      env: { ...process.env, CONFIG: JSON.stringify(this.config) },
    }));
    // Orders may be on their way to a process that has just died.
    child.stdin.on('error', () => {});
    child.stderr.on('data', (chunk) => {
      this.output += chunk;
      if (this.output.length > MOST_OUTPUT) this.output = this.output.slice(-MOST_OUTPUT / 2);
    });
    createInterface(child.stdout).on('line', (line) => {
      const entry: Entry = JSON.parse(line);
      entry.by = by;
      if (entry.type === 'ready') ready.resolve();
      if (entry.type === 'settled') this.busy--;
      this.ledger.add(entry);
    });
    this.closed = once(child, 'close').then(() => {
      this.isReady = false;
      this.ledger.add({ type: 'exited', expected: child.killed, output: this.lastWords, by, at: Date.now() });
      ready.reject(new Error(`${by} did not start:\n${this.lastWords}`));
    });
    await ready.promise;
    this.isReady = true;
  }

  /** Waits for the end that the process was told to come to, and starts the next. */
  async restart() {
    await this.closed;
    await this.start();
  }

  give(order: Order) {
    this.busy++;
    const { stdin } = this.child;
    // One write for all the orders of this turn.
    if (!stdin.writableCorked) {
      stdin.cork();
      process.nextTick(() => stdin.uncork());
    }
    stdin.write(`${JSON.stringify(order)}\n`);
  }

  async end(signal: 'SIGKILL' | 'SIGTERM') {
    this.isReady = false;
    this.child?.kill(signal);
    await this.closed;
  }
}
