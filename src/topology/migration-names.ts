import { createHash } from 'node:crypto';

const MIGRATION_INFIX = '.warren-migrate.';
const READ_LOCK_SUFFIX = '.warren-lock';

/** Longer queue names are hashed, to leave room for the suffix and the vhost that a quorum queue adds internally. */
const MAX_BASE_BYTES = 160;

/** The temporary objects of `warren migrate` for one queue. A later run finds an unfinished migration by them. */
export interface MigrationNames {
  /** The holding queue, which stores the messages while the original queue is recreated. */
  readonly held: string;
  /** A queue that serves as a lock. It is exclusive, so the broker deletes it when the migrating process ends. */
  readonly lock: string;
  /** A queue that is declared only to test whether the broker accepts the new settings. */
  readonly trial: string;
  /** Exchanges to and from the holding queue. They are fanouts, so that moved messages keep their routing key. */
  readonly out: string;
  readonly back: string;
  /** An exchange that exists while a live migration, or one of a partitioned queue, has left messages out of place. */
  readonly unfinished: string;
}

export function migrationNames(queue: string): MigrationNames {
  const base = shortened(queue);
  const name = (part: keyof MigrationNames): string => base + MIGRATION_INFIX + part;
  return {
    held: name('held'),
    lock: name('lock'),
    trial: name('trial'),
    out: name('out'),
    back: name('back'),
    unfinished: name('unfinished'),
  };
}

/** The exclusive queue that a reader of this parking queue holds as a lock. */
export function readLockName(queue: string): string {
  return shortened(queue) + READ_LOCK_SUFFIX;
}

export function isReadLockName(name: string): boolean {
  return name.endsWith(READ_LOCK_SUFFIX);
}

function shortened(queue: string): string {
  if (Buffer.byteLength(queue) <= MAX_BASE_BYTES) return queue;
  return (
    Array.from(queue).slice(0, 30).join('') + createHash('sha256').update(queue).digest('hex').slice(0, 32)
  );
}

export function isMigrationName(name: string): boolean {
  return name.includes(MIGRATION_INFIX);
}
