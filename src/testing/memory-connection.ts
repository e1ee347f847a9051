import type { Declaration, Topology } from '../topology/declaration.js';
import { failedDeclaration } from '../transport/broker-errors.js';
import type { ConnectionStatus } from '../transport/connection-status.js';
import { MismatchedQueues } from '../transport/mismatched-queues.js';
import type { TransportOptions } from '../transport/transport.js';
import { backoff, deferred, ignore } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import type { RabbitError } from '../util/errors.js';
import { memoryMaintenance } from './memory-maintenance.js';
import { ChannelError } from './model/channel-error.js';
import type { VirtualHost } from './model/virtual-host.js';

const ROLES = ['publisher', 'consumer'] as const;
const NODE = 'memory';
const DROPPED = 'MemoryBroker.dropConnections() was called';

/** Simulates one app's publisher and consumer connections as a pair. Operations wait in order until they are up. */
export class MemoryConnection {
  /** One close callback for each open channel. They are called when the connection closes or drops. */
  readonly channels = new Set<() => void>();
  readonly opened = deferred();
  private state: ConnectionStatus['state'] | 'unopened' = 'unopened';
  private reason: string | undefined;
  private readonly jobs = new Set<() => void>();
  /** Identifies the connect that is in progress, so that one that was dropped meanwhile does not go on. */
  private attempt: object | undefined;
  private cancelRedeclare: () => void = ignore;

  constructor(
    private readonly host: VirtualHost,
    private readonly clock: Clock,
    private readonly options: TransportOptions,
    private reachable: boolean,
  ) {
    this.opened.promise.catch(ignore);
    if (!reachable) this.reason = DROPPED;
  }

  status(): ConnectionStatus[] {
    const state = this.state === 'unopened' ? 'connecting' : this.state;
    return ROLES.map((role) =>
      state === 'up' ? { role, state, node: NODE } : { role, state, reason: this.reason },
    );
  }

  open(): void {
    if (this.state !== 'unopened') return;
    this.state = 'connecting';
    this.host.defer(() => this.connect());
  }

  close(): void {
    this.state = 'closed';
    this.reason = undefined;
    this.releaseResources();
  }

  drop(): void {
    this.reachable = false;
    this.reason = DROPPED;
    const wasUp = this.state === 'up';
    if (wasUp) this.state = 'down';
    this.releaseResources();
    if (wasUp)
      for (const role of ROLES) this.options.report({ type: 'connection.down', role, reason: DROPPED });
  }

  reconnect(): void {
    this.reachable = true;
    this.connect();
  }

  /** Runs `job` asynchronously once the connection is up. Returns a function that cancels it. */
  whenUp(job: () => void): () => void {
    if (this.jobs.add(job).size === 1) this.host.defer(() => this.runJobs());
    return (): void => void this.jobs.delete(job);
  }

  private runJobs(): void {
    for (const job of this.jobs) {
      if (this.state !== 'up') return;
      this.jobs.delete(job);
      job();
    }
  }

  /** The first connect needs the whole topology. After a reconnect, a failed declaration is retried in the background. */
  private connect(): void {
    if (!this.reachable || (this.state !== 'connecting' && this.state !== 'down')) return;
    const { beforeDeclare } = this.options;
    if (!beforeDeclare) return this.declareAll();
    const attempt = (this.attempt = {});
    const probe = memoryMaintenance(this.host, this, async (_, work) => work());
    void beforeDeclare(() => probe).then(() => this.attempt === attempt && this.declareAll());
  }

  private declareAll(): void {
    const isDeclared = this.declareTopology(this.options.topology(), 1);
    if (isDeclared || this.state === 'down') this.markUp();
  }

  private declareTopology(topology: Topology, round: number): boolean {
    const mismatched = new MismatchedQueues();
    const failed = topology.filter((step) => {
      const entry = mismatched.blocking(step)?.entry;
      return (
        (entry && this.host.exchanges.has(entry.name)) || !this.tryDeclare(step, round === 1, mismatched)
      );
    });
    if (failed.length === 0) return true;
    this.cancelRedeclare = this.clock.after(backoff(round), () => {
      if (this.declareTopology(failed, round + 1) && this.state === 'connecting') this.markUp();
    });
    return false;
  }

  private tryDeclare(step: Declaration, shouldReport: boolean, mismatched: MismatchedQueues): boolean {
    try {
      declareOn(this.host, [step], this);
      return true;
    } catch (error) {
      mismatched.note(step, error as RabbitError);
      if (!shouldReport) return false;
      this.reason = (error as RabbitError).message;
      this.opened.reject(error);
      this.options.report({ type: 'topology.failed', reason: this.reason });
      return false;
    }
  }

  private markUp(): void {
    this.state = 'up';
    this.reason = undefined;
    for (const role of ROLES) this.options.report({ type: 'connection.up', role, node: NODE });
    this.opened.resolve();
    this.host.defer(() => this.runJobs());
  }

  private releaseResources(): void {
    this.attempt = undefined;
    this.cancelRedeclare();
    for (const end of this.channels) end();
    this.channels.clear();
    this.host.deleteExclusiveQueues(this);
  }
}

/** Declares a topology on the in-memory broker. Throws a `RabbitError` at the first required step that fails. */
export function declareOn(host: VirtualHost, topology: Topology, connection: object): void {
  for (const step of topology) {
    try {
      if (step.kind === 'optional') declareOn(host, step.steps, connection);
      else host.declare(step, connection);
    } catch (failure) {
      if (step.kind !== 'optional')
        throw failure instanceof ChannelError ? failedDeclaration(step, failure) : failure;
    }
  }
}
