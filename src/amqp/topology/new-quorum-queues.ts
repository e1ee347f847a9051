import { randomBytes } from 'node:crypto';
import { quote } from '../../message/message.js';
import { ignore, sleep } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import type { Connection } from '../connection/connection.js';

/** RabbitMQ saves its list of quorum queues within this time: after 500 ms without a change, checked every 500 ms. */
const SAVED_WITHIN = 1500;

/** The longest queue name to add a suffix to. With the vhost, it must fit in an Erlang atom and in a file name. */
const LONGEST_NAME = 150;

/** The temporary queue expires by itself if the connection is lost before we delete it. */
const TEMPORARY_QUEUE = { durable: true, arguments: { 'x-queue-type': 'quorum', 'x-expires': 10_000 } };

/**
 * Tracks the quorum queues that this app has just created, until the broker has saved them to disk.
 *
 * A node lists its quorum queues in a DETS table, which caches its last insert for up to a second. After a crash, an
 * unlisted queue starts empty, even if it had confirmed messages. Creating another quorum queue flushes that cache, so
 * we create and delete a temporary queue instead of waiting.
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

  /** Runs `declare` for a quorum queue that does not exist yet, and records the queue as not yet saved. */
  async create(name: string, connection: Connection, declare: () => Promise<void>): Promise<void> {
    // Wait until the temporary queue is deleted, since it could use up the last slot of the vhost's queue limit.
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

  /** Resolves once the broker has saved all new quorum queues. Rejects if the connection is lost first. */
  async save(connection: Connection): Promise<void> {
    for (const { created } = this; this.saved < created;) {
      const saving =
        this.saving.get(connection) ?? this.flush(connection).finally(() => this.saving.delete(connection));
      this.saving.set(connection, saving);
      await saving;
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
    // A round trip proves that the broker did not crash before it saved the queues.
    await connection.withChannel(() => Promise.resolve()).catch(ignore);
    if (!connection.alive) throw new Error('the connection was lost');
    this.saved = Math.max(this.saved, created);
  }

  /** Forces the save with a temporary queue. If permissions or the queue limit prevent that, waits for the broker. */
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

/** The temporary queue's name starts with the new queue's name, so that the user's permissions should cover it. */
function createAndDeleteQueue(connection: Connection, baseName: string): Promise<unknown> {
  const name = `${baseName}.flush.${randomBytes(4).toString('hex')}`;
  return connection.withChannel(async (channel) => {
    await channel.assertQueue(name, TEMPORARY_QUEUE);
    return channel.deleteQueue(name);
  });
}

function interruptedCreationWarning(name: string): string {
  return (
    `The connection was lost while the broker was creating quorum queue ${quote(name)}. If a node of a cluster died just ` +
    'then, the queue may never get a leader, and refuses every message. Check it with "rabbitmq-queues ' +
    'quorum_status". If it has none, delete it with "rabbitmqctl delete_queue", and the app recreates it.'
  );
}
