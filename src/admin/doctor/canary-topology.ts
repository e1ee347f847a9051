import { randomBytes } from 'node:crypto';
import type { Arguments } from '../../config/settings.js';
import { RabbitError } from '../../util/errors.js';
import type { Declaration, Target, Topology } from '../../topology/declaration.js';
import type { Maintenance } from '../../transport/maintenance.js';
import type { AdminClient } from '../admin-client.js';
import { targetId } from '../drift/broker-state.js';

export const CANARY_NAME_MARKER: string = '.warren-doctor-';

/** Should the process be killed, the broker deletes the queues after this long, and the exchanges go with them. */
export const CANARY_QUEUE_EXPIRY: number = 5 * 60_000;

/** Two such parts and the mark leave room for the vhost that a quorum queue adds to its name. */
const MAX_NAME_PART_BYTES = 70;

export function isCanaryName(name: string): boolean {
  return name.includes(CANARY_NAME_MARKER);
}

/** Private copies of the app's exchanges and queues. No route leads from a copy to anything that is not a copy. */
export class CanaryTopology {
  private readonly runId = randomBytes(4).toString('hex');
  private readonly numbers = new Map<string, number>();
  /** By id, in the order of declaration. */
  private readonly objects = new Map<string, Target>();

  /** Those that may be on the broker. */
  get remaining(): Target[] {
    return [...this.objects.values()];
  }

  /** It starts and ends with the real name, so a policy or a permission for a prefix or a suffix matches both. */
  nameFor(real: string): string {
    if (!this.numbers.has(real)) this.numbers.set(real, this.numbers.size);
    const characters = Array.from(real);
    const start = truncateNamePart(characters).join('');
    const end = truncateNamePart(characters.toReversed()).toReversed().join('');
    return `${start}${CANARY_NAME_MARKER}${this.runId}-${this.numbers.get(real)}.${end}`;
  }

  /** Declares a copy of each step. `stop` is heeded only between steps, so that no object appears after the clean-up. */
  async declare(topology: Topology, calls: AdminClient, stop: AbortSignal): Promise<void> {
    for (const step of topology.flatMap((real) => this.copyOf(real))) {
      stop.throwIfAborted();
      const isObject = step.kind === 'queue' || step.kind === 'exchange';
      if (isObject && this.objects.has(targetId(step))) continue;
      if (isObject) this.objects.set(targetId(step), { kind: step.kind, name: step.name });
      await calls.declare([step]).catch((error: unknown) => {
        // Without an answer, it may exist.
        if (isObject && isRefusal(error)) this.objects.delete(targetId(step));
        throw error;
      });
    }
  }

  /** Deletes all but the first `keep`. */
  async remove(maintenance: Maintenance, keep: number = 0): Promise<void> {
    for (const { kind, name } of this.remaining.slice(keep).toReversed()) {
      await (kind === 'queue' ? maintenance.deleteQueue(name) : maintenance.deleteExchange(name));
      this.objects.delete(targetId({ kind, name }));
    }
  }

  /**
   * Each copy names its own dead-letter or alternate exchange, if need be one that does not exist. A policy could
   * otherwise fill that in, and send a canary to the user's consumers.
   */
  private copyOf(step: Declaration): Topology {
    if (step.kind === 'optional') return step.steps.flatMap((inner) => this.copyOf(inner));
    if (step.kind === 'check') return [];
    if (step.kind === 'binding') {
      const destination = { ...step.destination, name: this.nameFor(step.destination.name) };
      return [{ ...step, source: this.nameFor(step.source), destination }];
    }
    const name = this.nameFor(step.name);
    const onward = (key: string): Arguments => {
      const real = step.arguments[key];
      return {
        ...step.arguments,
        [key]:
          typeof real === 'string'
            ? this.nameFor(real)
            : name.replace(CANARY_NAME_MARKER, `${CANARY_NAME_MARKER}0`),
      };
    };
    if (step.kind === 'exchange')
      return [{ ...step, name, autoDelete: true, arguments: onward('alternate-exchange') }];
    return [
      { ...step, name, arguments: { ...onward('x-dead-letter-exchange'), 'x-expires': CANARY_QUEUE_EXPIRY } },
    ];
  }
}

function isRefusal(error: unknown): boolean {
  return error instanceof RabbitError && ['ACCESS_REFUSED', 'TOPOLOGY_MISMATCH'].includes(error.code);
}

function truncateNamePart(characters: readonly string[]): string[] {
  let bytes = 0;
  return characters.filter((character) => (bytes += Buffer.byteLength(character)) <= MAX_NAME_PART_BYTES);
}
