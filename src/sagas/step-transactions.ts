import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { OutboxFeature } from '../outbox/outbox-feature.js';
import { isDatabaseError } from '../postgres/database-errors.js';
import { checkTransaction, inTransaction, type SqlTransaction } from '../postgres/transactions.js';
import { ignore, onAbort, unlessAborted } from '../util/async.js';
import type { Clock } from '../util/clock.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import { KeyedMutex } from '../util/keyed-mutex.js';
import type { SagaTransaction } from './saga-options.js';

/** The two parts of a step's transaction. `run` resolves to false if there is nothing to commit. */
export interface StepWork<Locked> {
  lock(sql: SqlTransaction): Promise<Locked>;
  run(locked: Locked, sql: SqlTransaction, tx: unknown): Promise<boolean>;
}

type Step = Parameters<SagaTransaction>[0];

const FAIL = `DO 'BEGIN RAISE ''The saga step was aborted''; END'`;

/** Rolls back a step that has changed nothing. */
class NothingToSave extends Error {}

/** Runs the transactions of one saga class, on the outbox's pool or in the app's ORM. Waiting uses no attempt. */
export class StepTransactions {
  /** Messages for one key wait here first, so that a busy key takes only one of the pool's connections. */
  private readonly keys = new KeyedMutex();

  constructor(
    private readonly outbox: OutboxFeature,
    private readonly clock: Clock,
    private readonly ownTransaction: SagaTransaction | undefined,
  ) {}

  /** Resolves after the commit. Rolls back and rejects if `work` throws, or as soon as `ctx.signal` aborts. */
  run<Locked>(key: string, ctx: RabbitContext, work: StepWork<Locked>): Promise<void> {
    const { signal } = ctx;
    const endLockWait = ctx.beginLockWait();
    const turn = this.keys.acquire(key);
    const endVirtualWait = (turn !== true && this.clock.virtual?.beginWait()) || ignore;
    const inTurn = async (): Promise<void> => {
      await turn;
      endVirtualWait();
      try {
        while (!(await this.tryOnce(work, signal, endLockWait)));
      } finally {
        this.keys.release(key);
      }
    };
    return unlessAborted(inTurn(), signal);
  }

  /** Resolves to false if it did not get the lock, and must start again. */
  private async tryOnce<Locked>(
    work: StepWork<Locked>,
    signal: AbortSignal,
    onLocked: () => void,
  ): Promise<boolean> {
    signal.throwIfAborted();
    let phase = 'locking' as 'locking' | 'running' | 'unchanged' | 'done';
    let hasEnded = false;
    const step: Step = async (sql, tx = sql) => {
      phase = 'locking';
      signal.throwIfAborted();
      const locked = await work.lock(sql);
      signal.throwIfAborted();
      // The app did not await the step, whose statements would now commit one by one.
      if (hasEnded) return;
      onLocked();
      phase = 'running';
      phase = (await work.run(locked, sql, tx)) ? 'done' : 'unchanged';
      if (phase === 'unchanged') throw new NothingToSave('The step has nothing to save, and rolls back.');
    };
    try {
      await this.transact(step, signal);
    } catch (error) {
      if (phase === 'locking' && isEndOfWait(error)) return false;
      if (phase !== 'unchanged') throw error;
    } finally {
      hasEnded = true;
    }
    if (phase === 'done' || phase === 'unchanged') return true;
    throw invalidTransaction('must await step, and must not catch its error');
  }

  private async transact(step: Step, signal: AbortSignal): Promise<unknown> {
    if (!this.ownTransaction) return inTransaction(this.outbox.pool, { begin: 'BEGIN', signal }, step);
    const checked: Step = async (sql, tx) => {
      checkTransaction(sql);
      await this.outbox.inboxTable.checkInTransaction(sql).catch((error: unknown) => {
        throw error instanceof RabbitError
          ? invalidTransaction('must pass an open transaction to step')
          : error;
      });
      // The transaction must outlast an aborted step that keeps running, or the ORM could commit that step's later
      // statements one by one. So it is made to fail instead, which frees its locks and refuses those statements.
      const fail = (): Promise<unknown> => Promise.resolve(sql.query(FAIL, [])).catch(ignore);
      const stopWatching = onAbort(signal, () => void fail());
      try {
        await step(sql, tx);
      } catch (error) {
        // If the app caught this error and committed, the inbox record would make the retry look like a duplicate.
        if (!(error instanceof NothingToSave) && !signal.aborted) await fail();
        throw error;
      } finally {
        stopWatching();
      }
      signal.throwIfAborted();
    };
    return unlessAborted(Promise.resolve(this.ownTransaction(checked)), signal);
  }
}

function invalidTransaction(problem: string): RabbitError {
  return new RabbitError('INVALID_CONFIG', `The transaction option of SagaModule ${problem}.`);
}

/** Whether an error from before the step only says that a wait, for the lock or for a free connection, has ended. */
function isEndOfWait(error: unknown): boolean {
  return (
    isDatabaseError(error, '55P03', 'due to lock timeout') ||
    isDatabaseError(error, '57014', 'due to statement timeout') ||
    // Above READ COMMITTED, a transaction fails if the row that it waited for has changed.
    isDatabaseError(error, '40001', 'could not serialize access') ||
    // The `connectionTimeoutMillis` of a `pg` pool whose connections are all in use.
    errorMessage(error) === 'timeout exceeded when trying to connect'
  );
}
