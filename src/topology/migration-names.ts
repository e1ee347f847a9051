import { createHash } from 'node:crypto';

const MIGRATION_INFIX = '.warren-migrate.';

/** Leaves room for the suffix, and for the vhost that a quorum queue adds to its name. */
const MAX_BASE_NAME_BYTES = 160;

/** What `warren migrate` makes for one queue. A later run finds an unfinished migration by these names. */
export interface MigrationNames {
  /** The queue that keeps the messages meanwhile. */
  readonly held: string;
  /** An exclusive queue, so it ends with the run that made it. */
  readonly lock: string;
  /** A queue that shows whether the broker accepts the new settings. */
  readonly trial: string;
  /** Fanout exchanges to the holding queue and from it, which leave a message its routing key. */
  readonly out: string;
  readonly back: string;
}

export function migrationNames(queue: string): MigrationNames {
  const hash = (): string => createHash('sha256').update(queue).digest('hex').slice(0, 32);
  const base =
    Buffer.byteLength(queue) <= MAX_BASE_NAME_BYTES
      ? queue
      : Array.from(queue).slice(0, 30).join('') + hash();
  const name = (part: keyof MigrationNames): string => base + MIGRATION_INFIX + part;
  return {
    held: name('held'),
    lock: name('lock'),
    trial: name('trial'),
    out: name('out'),
    back: name('back'),
  };
}

export function isMigrationName(name: string): boolean {
  return name.includes(MIGRATION_INFIX);
}
