import { quote } from '../../message/message.js';
import { readLockName } from '../../topology/migration-names.js';
import { ignore, unlessAborted } from '../../util/async.js';
import { hasCode, RabbitError } from '../../util/errors.js';
import { KeyedMutex } from '../../util/keyed-mutex.js';
import type { AdminClient } from '../admin-client.js';

const MAX_WAIT = 10 * 60_000;
const MAX_LOCK_INTERVAL = 1000;
const COUNT_INTERVAL = 40;

/** A consumer that leaves the queue's counts unchanged for this long is taken to be a handler, and not a reader. */
const IDLE_CONSUMER_TIME = 1000;

/** The broker's lock belongs to a connection, so the readers that share a connection also need one in the process. */
const mutexes = new WeakMap<object, KeyedMutex>();

export interface LockOptions {
  readonly signal?: AbortSignal;
  readonly onWait?: () => void;
}

/**
 * Runs `work` while nobody else reads the queue, because two readers would each get only some of its messages. The
 * lock is an exclusive queue, which the broker deletes if the process dies. If the broker does not let this user
 * declare it, `work` is told so, and starts once the queue has no other reader.
 */
export async function withReadLock<T>(
  client: AdminClient,
  queue: string,
  options: LockOptions,
  work: (isLocked: boolean) => Promise<T>,
): Promise<T> {
  const releaseMutex = await acquireMutex(client, queue, options);
  const lock = new ReadLock(client, queue, options);
  try {
    return await work(await lock.acquire());
  } finally {
    const released = lock.tryToRelease();
    void released
      .then((isReleased) => (isReleased ? undefined : lock.keepReleasing().catch(ignore)))
      .then(releaseMutex);
    // Without a connection the broker has dropped the lock, and the caller need not wait for a reconnect.
    if (client.isConnected) await released;
  }
}

export function isReadInThisProcess(client: AdminClient, queue: string): boolean {
  return mutexes.get(client.lockScope)?.isLocked(queue) ?? false;
}

export function isReadLocked(client: AdminClient, queue: string): Promise<boolean> {
  return client.maintenance
    .exists({ kind: 'queue', name: readLockName(queue) })
    .catch((error: unknown) => (isRefusal(error) ? false : Promise.reject(error)));
}

async function acquireMutex(client: AdminClient, queue: string, options: LockOptions): Promise<() => void> {
  options.signal?.throwIfAborted();
  const mutex = mutexes.get(client.lockScope) ?? new KeyedMutex();
  mutexes.set(client.lockScope, mutex);
  const release = (): void => mutex.release(queue);
  const turn = mutex.acquire(queue);
  if (turn === true) return release;
  try {
    options.onWait?.();
    await (options.signal ? unlessAborted(turn, options.signal) : turn);
  } catch (error) {
    void turn.then(release);
    throw error;
  }
  return release;
}

class ReadLock {
  private readonly name: string;
  private readonly deadline: number;
  /** Also true after a declaration that timed out, since the broker may still carry it out. */
  private mayBeHeld = false;

  constructor(
    private readonly client: AdminClient,
    private readonly queue: string,
    private readonly options: LockOptions,
  ) {
    this.name = readLockName(queue);
    this.deadline = client.now() + MAX_WAIT;
  }

  /** Resolves to false if the broker refuses the lock, as without the configure permission or at its queue limit. */
  async acquire(): Promise<boolean> {
    for (let delay = COUNT_INTERVAL; ; delay = Math.min(delay * 2, MAX_LOCK_INTERVAL)) {
      const answer = await this.tryToDeclare();
      if (answer === 'held' || (answer === 'refused' && !(await isReadLocked(this.client, this.queue)))) {
        // Readers without a lock wait for a random time, so that two who start together do not both see no consumer.
        await this.waitForOtherReaders(answer === 'held' ? 0 : 100 + Math.random() * 400);
        return answer === 'held';
      }
      this.options.onWait?.();
      await this.pause(delay);
    }
  }

  /** Resolves to false if the broker did not answer. It refuses to delete a lock that is now someone else's. */
  async tryToRelease(): Promise<boolean> {
    if (!this.mayBeHeld) return true;
    return this.client.maintenance.deleteQueue(this.name).then(
      () => true,
      (error: unknown) => !hasCode(error, 'CONNECTION_FAILED'),
    );
  }

  /** A lock that is left behind would keep every other process out for as long as this connection lasts. */
  async keepReleasing(): Promise<void> {
    while (this.client.isConnected) {
      await this.client.sleep(MAX_LOCK_INTERVAL);
      if (await this.tryToRelease()) return;
    }
  }

  private async tryToDeclare(): Promise<'held' | 'taken' | 'refused'> {
    this.mayBeHeld = true;
    try {
      this.mayBeHeld = await this.client.maintenance.lock(this.name);
      return this.mayBeHeld ? 'held' : 'taken';
    } catch (error) {
      if (!isRefusal(error)) throw error;
      this.mayBeHeld = false;
      return 'refused';
    }
  }

  /** Finds readers that hold no lock, such as older versions, by their consumers and by the changing count. */
  private async waitForOtherReaders(quietTime: number): Promise<void> {
    const { client, queue } = this;
    if (client.hasVirtualClock) return;
    let previous = await client.inspect(queue);
    let changedAt = client.now();
    let needed = quietTime;
    while (client.now() - changedAt < (previous.consumers > 0 ? IDLE_CONSUMER_TIME : needed)) {
      if (previous.consumers > 0) {
        this.options.onWait?.();
        // A reader has no consumer for a moment while it puts the messages back.
        needed = Math.max(needed, 5 * COUNT_INTERVAL);
      }
      await this.pause(COUNT_INTERVAL);
      const counts = await client.inspect(queue);
      const isRead = counts.consumers > 0 && counts.messages !== previous.messages;
      if (isRead || counts.consumers !== previous.consumers) changedAt = client.now();
      previous = counts;
    }
  }

  private async pause(delay: number): Promise<void> {
    if (this.client.now() > this.deadline) {
      throw new RabbitError(
        'REFUSED',
        `Someone else has been reading queue ${quote(this.queue)} for ${MAX_WAIT / 60_000} minutes. Try again later, ` +
          `or close the connection that consumes it or owns the queue ${quote(this.name)}.`,
      );
    }
    await this.client.sleep(delay, this.options.signal);
    this.options.signal?.throwIfAborted();
  }
}

function isRefusal(error: unknown): boolean {
  return hasCode(error, 'ACCESS_REFUSED') || hasCode(error, 'REFUSED');
}
