import { randomBytes } from 'node:crypto';
import type { Declaration, Target, Topology } from '../../topology/declaration.js';
import type { Maintenance } from '../../transport/maintenance.js';
import { RabbitError } from '../../util/errors.js';
import type { AdminClient } from '../admin-client.js';
import { targetId } from '../drift/broker-state.js';

export const CANARY_NAME_MARKER: string = '.warren-doctor-';

/** If the process is killed, its temporary queues expire after this long, and their exchanges are auto-deleted. */
const CANARY_QUEUE_EXPIRY = 5 * 60_000;

/** A temporary name has two parts of this size, which leaves room for the vhost that quorum queues add to names. */
const MAX_NAME_PART_BYTES = 70;

export function isCanaryName(name: string): boolean {
  return name.includes(CANARY_NAME_MARKER);
}

/** Temporary copies of the app's exchanges and queues for test messages. No copy routes to a real exchange or queue. */
export class CanaryTopology {
  private readonly runId = randomBytes(4).toString('hex');
  private readonly numbers = new Map<string, number>();
  private readonly objects = new Map<string, Target>();

  /** The temporary exchanges and queues that may still exist on the broker, in the order they were declared. */
  get remaining(): Target[] {
    return [...this.objects.values()];
  }

  /** A copy's name starts and ends with the real name, so prefix and suffix policies and permissions match both. */
  nameFor(real: string): string {
    if (!this.numbers.has(real)) this.numbers.set(real, this.numbers.size);
    const characters = Array.from(real);
    const start = truncateNamePart(characters).join('');
    const end = truncateNamePart(characters.toReversed()).toReversed().join('');
    return `${start}${CANARY_NAME_MARKER}${this.runId}-${this.numbers.get(real)}.${end}`;
  }

  /** Declares temporary copies. `stop` never interrupts a declaration, as it could then finish after the clean-up. */
  async declare(topology: Topology, client: AdminClient, stop: AbortSignal): Promise<void> {
    for (const step of topology.flatMap((real) => this.copyOf(real))) {
      stop.throwIfAborted();
      const isObject = step.kind === 'queue' || step.kind === 'exchange';
      if (isObject && this.objects.has(targetId(step))) continue;
      if (isObject) this.objects.set(targetId(step), { kind: step.kind, name: step.name });
      await client.declare([step]).catch((error: unknown) => {
        // Forget the object only if the broker refused it. After a timeout it may exist, and must still be deleted.
        if (isObject && isRefusal(error)) this.objects.delete(targetId(step));
        throw error;
      });
    }
  }

  /** Deletes the temporary exchanges and queues, except for the first `keep` that were declared. */
  async remove(maintenance: Maintenance, keep: number = 0): Promise<void> {
    for (const { kind, name } of this.remaining.slice(keep).toReversed()) {
      await (kind === 'queue' ? maintenance.deleteQueue(name) : maintenance.deleteExchange(name));
      this.objects.delete(targetId({ kind, name }));
    }
  }

  /**
   * Every copy gets an explicit dead-letter or alternate exchange, even a nonexistent one. Otherwise a policy could
   * supply a real exchange, and test messages would reach the user's consumers.
   */
  private copyOf(step: Declaration): Topology {
    if (step.kind === 'optional') return step.steps.flatMap((inner) => this.copyOf(inner));
    if (step.kind === 'check') return [];
    if (step.kind === 'binding') {
      const destination = { ...step.destination, name: this.nameFor(step.destination.name) };
      return [{ ...step, source: this.nameFor(step.source), destination }];
    }
    const name = this.nameFor(step.name);
    const key = step.kind === 'queue' ? 'x-dead-letter-exchange' : 'alternate-exchange';
    const real = step.arguments[key];
    const nonexistent = name.replace(CANARY_NAME_MARKER, `${CANARY_NAME_MARKER}0`);
    const args = { ...step.arguments, [key]: typeof real === 'string' ? this.nameFor(real) : nonexistent };
    if (step.kind === 'exchange') return [{ ...step, name, autoDelete: true, arguments: args }];
    return [{ ...step, name, arguments: { ...args, 'x-expires': CANARY_QUEUE_EXPIRY } }];
  }
}

function isRefusal(error: unknown): boolean {
  return error instanceof RabbitError && ['ACCESS_REFUSED', 'TOPOLOGY_MISMATCH'].includes(error.code);
}

function truncateNamePart(characters: readonly string[]): string[] {
  let bytes = 0;
  return characters.filter((character) => (bytes += Buffer.byteLength(character)) <= MAX_NAME_PART_BYTES);
}
