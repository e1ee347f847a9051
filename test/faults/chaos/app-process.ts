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
import type { Entry, TestMessage, Role } from './protocol.js';

/** How many characters of an app's output are kept. */
const MAX_OUTPUT = 20_000_000;

/** A producer or consumer of the chaos run. It runs in a child process, and can be killed and restarted. */
export class AppProcess {
  isReady = false;
  /** How many publishes and requests the process has been given and has not finished. */
  busy = 0;
  /** The events and other output that the app has printed, across restarts. */
  output = '';
  private child!: ChildProcessWithoutNullStreams;
  private closed?: Promise<unknown>;
  private starts = 0;

  constructor(
    readonly name: string,
    private readonly role: Role,
    private readonly config: RabbitConfig,
    private readonly ledger: Ledger,
  ) {
    onTestFinished(() => this.end('SIGKILL'));
  }

  /** The name of the current process in the ledger. It changes at each restart. */
  get process() {
    return `${this.name}.${this.starts}`;
  }

  get recentOutput() {
    return this.output.slice(-20_000).split('\n').slice(-30).join('\n');
  }

  async start() {
    this.starts++;
    this.busy = 0;
    const by = this.process;
    const ready = deferred();
    const program = bundled(join(import.meta.dirname, 'app.ts'));
    const child = (this.child = spawn(process.execPath, [program, this.role], {
      cwd: repositoryRoot,
      env: { ...process.env, CONFIG: JSON.stringify(this.config) },
    }));
    // A write to stdin fails if the process has just been killed, which is expected.
    child.stdin.on('error', () => {});
    child.stderr.on('data', (chunk) => {
      this.output += chunk;
      if (this.output.length > MAX_OUTPUT) this.output = this.output.slice(-MAX_OUTPUT / 2);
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
      this.ledger.add({
        type: 'exited',
        expected: child.killed,
        output: this.recentOutput,
        by,
        at: Date.now(),
      });
      ready.reject(new Error(`${by} did not start:\n${this.recentOutput}`));
    });
    await ready.promise;
    this.isReady = true;
  }

  /** Waits until the signalled process has exited, and starts a new one. */
  async restart() {
    await this.closed;
    await this.start();
  }

  send(message: TestMessage) {
    this.busy++;
    const { stdin } = this.child;
    // Corking combines all messages of this event loop turn into one write.
    if (!stdin.writableCorked) {
      stdin.cork();
      process.nextTick(() => stdin.uncork());
    }
    stdin.write(`${JSON.stringify(message)}\n`);
  }

  async end(signal: 'SIGKILL' | 'SIGTERM') {
    this.isReady = false;
    this.child?.kill(signal);
    await this.closed;
  }
}
