import { RabbitError } from '../message/errors.js';
import { isShortString, MAX_NAME_BYTES } from '../message/header-table.js';
import { withDeadline } from '../message/waiting.js';
import type { Topology } from '../topology/declaration.js';
import type { Plan } from '../topology/plan.js';
import type { QueueCounts, Transport } from '../transport/transport.js';

/** Operations on the broker's objects, each under the deadline `connection.connectTimeout`. */
export class Admin {
  constructor(
    private readonly transport: Transport,
    private readonly plan: () => Plan,
  ) {}

  /** Declares what `next` has and the current plan lacks. */
  declareAdditions(next: Plan): Promise<void> {
    const known = new Set(this.plan().topology.map((step) => JSON.stringify(step)));
    const additions: Topology = next.topology.filter((step) => !known.has(JSON.stringify(step)));
    return this.bounded('declare', (signal) => this.transport.declare(additions, signal));
  }

  inspect(queue: string): Promise<QueueCounts> {
    return this.bounded('inspect', (signal) => this.transport.inspect(this.nameOf(queue), signal));
  }

  purge(queue: string): Promise<number> {
    return this.bounded('purge', (signal) => this.transport.purge(this.nameOf(queue), signal));
  }

  private nameOf(queue: string): string {
    const name = this.plan().queues.get(queue)?.name ?? queue;
    // To the broker, the empty name means the queue that the channel declared last.
    if (isShortString(name) && name !== '') return name;
    throw new RabbitError(
      'INVALID_CONFIG',
      `A queue's name must be a string of 1 to ${MAX_NAME_BYTES} bytes.`,
    );
  }

  private bounded<T>(operation: string, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const { connectTimeout } = this.plan().settings.connection;
    const late = (): Error =>
      new RabbitError(
        'CONNECTION_FAILED',
        `The broker did not answer ${operation}() within connection.connectTimeout (${connectTimeout} ms). ` +
          'Check the connection, and try again.',
      );
    return withDeadline(this.transport.clock, connectTimeout, late, work);
  }
}
