import { randomBytes } from 'node:crypto';
import { quote } from '../../message/message.js';
import { ignore, sleep } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import type { Connection } from '../connection/connection.js';

/** The broker saves by itself after half a second without a change, which it looks for twice a second. */
const SAVED_WITHIN = 1500;

/** A quorum queue's name, with its vhost, must also fit into an Erlang atom and a file name. */
const LONGEST_NAME = 150;

/** It expires by itself if the connection is lost before it is deleted. */
const TEMPORARY_QUEUE = { durable: true, arguments: { 'x-queue-type': 'quorum', 'x-expires': 10_000 } };

/**
 * The quorum queues that this app has just made, until the broker has saved them.
 *
 * A node lists its quorum queues in a DETS table, whose last insert stays in a write cache for up to a second. After a
 * crash, a queue that is not listed starts empty, whatever it had confirmed. Making another quorum queue looks that
 * one's name up first, and a lookup writes the cache out. So a temporary queue spares us the wait.
 */
export class NewQuorumQueues {
  private created = 0;
  private saved = 0;
  private latest = { name: '', at: 0 };
  private temporaryQueueDeleted: Promise<void> | undefined;
  private readonly saving = new Map<Connection, Promise<void>>();

  constructor(private readonly warn: (reason: string) => void) {}

  get areSaved(): boolean {
    return this.saved === this.created;
  }

  /** Runs the declaration of a quorum queue that does not exist. */
  async create(name: string, connection: Connection, declare: () => Promise<void>): Promise<void> {
    // A temporary queue could take the last place that the vhost's limit allows.
    await this.temporaryQueueDeleted;
    const wasAlive = connection.alive;
    try {
      await declare();
      this.add(name);
    } catch (error) {
      if (wasAlive && !connection.alive && !connection.refusal) {
        this.add(name);
        this.warn(interruptedCreationWarning(name));
      }
      throw error;
    }
  }

  /** Resolves once the broker at the other end of `session` has saved them. Rejects if the session ends first. */
  async save(connection: Connection): Promise<void> {
    for (const { created } = this; this.saved < created;) {
      if (!this.saving.has(connection))
        this.saving.set(
          connection,
          this.flush(connection).finally(() => this.saving.delete(connection)),
        );
      await this.saving.get(connection);
    }
  }

  private add(name: string): void {
    this.created += 1;
    this.latest = { name, at: systemClock.monotonic() };
  }

  private async flush(connection: Connection): Promise<void> {
    const { created, latest } = this;
    const left = latest.at + SAVED_WITHIN - systemClock.monotonic();
    if (left > 0) await this.waitOrForce(connection, latest.name, left);
    // An answer shows that the broker has outlived that moment.
    await connection.withChannel(() => Promise.resolve()).catch(ignore);
    if (!connection.alive) throw new Error('the connection was lost');
    this.saved = Math.max(this.saved, created);
  }

  /** The user may lack the permission for a temporary queue, or the vhost the room. Then time does it. */
  private async waitOrForce(connection: Connection, baseName: string, wait: number): Promise<void> {
    const forced = new AbortController();
    const waited = sleep(systemClock, wait, forced.signal);
    if (Buffer.byteLength(baseName) <= LONGEST_NAME) {
      const tried = createAndDeleteQueue(connection, baseName).then(
        () => forced.abort(),
        () => (connection.alive ? undefined : forced.abort()),
      );
      this.temporaryQueueDeleted = Promise.race([tried, waited]);
    }
    await waited;
  }
}

/** Its name begins as that of the new queue, which the user's permissions are known to cover. */
function createAndDeleteQueue(connection: Connection, baseName: string): Promise<unknown> {
  const name = `${baseName}.flush.${randomBytes(4).toString('hex')}`;
  return connection.withChannel(async (channel) => {
    await channel.assertQueue(name, TEMPORARY_QUEUE);
    return channel.deleteQueue(name);
  });
}

function interruptedCreationWarning(name: string): string {
  return (
    `The connection was lost while the broker created quorum queue ${quote(name)}. If a node of a cluster died just ` +
    'then, the queue may never get a leader, and refuses every message. Check it with "rabbitmq-queues ' +
    'quorum_status". If it has none, delete it with "rabbitmqctl delete_queue", and the app recreates it.'
  );
}
