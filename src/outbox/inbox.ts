import type { Pool, PoolClient } from 'pg';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { RabbitError } from '../util/errors.js';
import { checkTransaction, inTransaction, type SqlTransaction } from '../postgres/transactions.js';
import type { InboxTable } from './inbox-table.js';

/**
 * Makes a message take effect in the database once, however often it is delivered. A message is known by its
 * queue and its `messageId`, for as long as `retention` says. One without an id is parked.
 */
export class Inbox {
  readonly #pool: Pool;
  readonly #table: InboxTable;

  /** @internal */
  constructor(pool: Pool, table: InboxTable) {
    this.#pool = pool;
    this.#table = table;
  }

  /**
   * Records the message's id and runs `work`, in one transaction. Resolves after the commit, to what `work`
   * returned, or to undefined for a duplicate, for which `work` does not run. If `work` throws or `ctx.signal`
   * fires, all is rolled back, and the next attempt runs it again. Settle the message after this, never in `work`.
   */
  async once<T>(ctx: RabbitContext, work: (tx: PoolClient) => T | Promise<T>): Promise<T | undefined> {
    const messageId = requireMessageId(ctx);
    return inTransaction(this.#pool, { begin: 'BEGIN', signal: ctx.signal }, async (tx) =>
      (await this.#table.record(tx, ctx.queue, messageId)) ? work(tx) : undefined,
    );
  }

  /**
   * Records the message's id in a transaction of your own, such as an ORM's. Resolves to false for a duplicate.
   *
   * @throws `INVALID_MESSAGE` if `tx` is not an open transaction, as a pool is not.
   */
  async record(tx: SqlTransaction, ctx: RabbitContext): Promise<boolean> {
    checkTransaction(tx);
    const messageId = requireMessageId(ctx);
    await this.#table.checkInTransaction(tx);
    return this.#table.record(tx, ctx.queue, messageId);
  }
}

function requireMessageId(ctx: RabbitContext): string {
  // By its shape, since the context may come from the package's other build.
  if (typeof (ctx as Partial<RabbitContext> | undefined)?.ack !== 'function') {
    throw new RabbitError(
      'INVALID_MESSAGE',
      "The inbox needs the handler's RabbitContext. In a batch handler, call it with each context in turn.",
    );
  }
  const { messageId } = ctx;
  // The driver turns bytes that are not UTF-8 into U+FFFD, so two such ids could pass for one.
  if (messageId && !/[\0\uFFFD]/.test(messageId)) return messageId;
  throw new BadMessage(
    'no-message-id',
    `The message has ${messageId ? 'a messageId that is not text' : 'no messageId'}, so the inbox cannot ` +
      'tell it from a duplicate. Have its publisher set one, such as a UUID.',
  );
}
