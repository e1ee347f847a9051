import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { connect } from 'amqplib';
import { ServerLog } from '../server-log.js';
import { temporaryFolder, type TemporaryFolder, type SpawnedProcess } from '../cleanup-on-exit.js';
import { findRabbitMq, type Installation } from './installation.js';
import { setUpNode, type NodeOptions, type NodeSetup } from './node-setup.js';

export interface BrokerOptions extends NodeOptions {
  /** A conda-forge version. The default is RABBITMQ_VERSION, or else whatever is found first. */
  version?: string;
}

/** Returns the broker at RABBITMQ_URL, which `stop` does not touch, or else starts a throwaway one. */
export async function provideBroker(): Promise<Pick<Broker, 'url' | 'stop'>> {
  const url = process.env.RABBITMQ_URL;
  return url ? { url, stop: () => Promise.resolve() } : startBroker();
}

/** Starts a throwaway RabbitMQ on free loopback ports. Neither it nor its data outlives this process. */
export async function startBroker(options: BrokerOptions = {}): Promise<Broker> {
  const installation = await findRabbitMq(options.version ?? process.env.RABBITMQ_VERSION);
  const folder = await temporaryFolder('broker');
  const node = await setUpNode(folder.path, installation, options);
  const broker = new Broker(installation, folder, node, !options.join);
  try {
    await broker.restart();
    return broker;
  } catch (error) {
    await broker.stop();
    throw error;
  }
}

export class Broker {
  /** The AMQP URL, which logs in as RabbitMQ's default user, `guest`. */
  readonly url: string;
  /** The management API's URL. It works only if the broker was started with the `management` option. */
  readonly managementUrl: string;
  private readonly log: ServerLog;
  private readonly epmd?: SpawnedProcess;
  private server?: SpawnedProcess;

  constructor(
    private readonly installation: Installation,
    private readonly folder: TemporaryFolder,
    readonly node: NodeSetup,
    ownsEpmd: boolean,
  ) {
    this.url = `amqp://127.0.0.1:${node.ports.amqp}`;
    this.managementUrl = `http://127.0.0.1:${node.ports.management}`;
    this.log = new ServerLog('RabbitMQ', { cwd: folder.path, env: node.env });
    if (ownsEpmd) this.epmd = this.log.run(['epmd']);
  }

  /** Runs `rabbitmqctl` against this node and gives its output. Rejects if it fails. */
  async ctl(...args: string[]): Promise<string> {
    const rabbitmqctl = join(this.installation.scripts, 'rabbitmqctl');
    const { stdout } = await promisify(execFile)(rabbitmqctl, ['--quiet', ...args], { env: this.node.env });
    return stdout;
  }

  /** Ends the node with SIGKILL, as a crash would. Its data stays for `restart`. */
  async kill(): Promise<void> {
    await this.server?.kill();
  }

  /** Stops the node gracefully, as an upgrade would. Its data is kept for `restart`. */
  async shutDown(): Promise<void> {
    await this.server?.kill('SIGTERM');
  }

  /** Stops the node with SIGSTOP, as a paused VM would: its sockets stay open and silent. `kill` still ends it. */
  freeze(): void {
    void this.server?.kill('SIGSTOP');
  }

  /** Lets a frozen node run again. */
  unfreeze(): void {
    void this.server?.kill('SIGCONT');
  }

  /** Kills the node if it runs, boots it on the same ports and data, and waits until it accepts clients. */
  async restart(): Promise<void> {
    await this.kill();
    this.server = this.log.run([join(this.installation.scripts, 'rabbitmq-server')]);
    await this.log.untilReady(this.server, async () => (await connect(this.url, { timeout: 5_000 })).close());
  }

  /** Ends the node and its epmd, and removes its data. */
  async stop(): Promise<void> {
    await Promise.all([this.kill(), this.epmd?.kill()]);
    await this.folder.remove();
  }

  /** What the node has printed, its warnings and errors included. */
  output(): string {
    return this.log.read();
  }
}
