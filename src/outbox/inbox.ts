import type { Pool, PoolClient } from 'pg';
import { BadMessage } from '../consuming/delivery/bad-message.js';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { checkTransaction, inTransaction, type SqlTransaction } from '../postgres/transactions.js';
import { RabbitError } from '../util/errors.js';
import type { InboxTable } from './inbox-table.js';

/**
 * Deduplicates deliveries, so that a message's database changes are applied once. A message is identified by its queue
 * and its `messageId`, which are remembered for `retention`. A message without a `messageId` is parked.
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
   * Records the message's id and runs `work` in one transaction, and resolves to its result after the commit. For a
   * duplicate it skips `work` and resolves to undefined. If `work` throws or `ctx.signal` aborts, the transaction is
   * rolled back, and the next attempt runs `work` again. With manual acks, ack after this call, never inside `work`.
   */
  async once<T>(ctx: RabbitContext, work: (tx: PoolClient) => T | Promise<T>): Promise<T | undefined> {
    const messageId = requireMessageId(ctx);
    return inTransaction(this.#pool, { begin: 'BEGIN', signal: ctx.signal }, async (tx) =>
      (await this.#table.record(tx, ctx.queue, messageId)) ? work(tx) : undefined,
    );
  }

  /**
   * Records the message's id in your own transaction, such as an ORM's. Resolves to false for a duplicate.
   *
   * @throws `INVALID_MESSAGE` if `tx` is not an open transaction, for example if it is a pool.
   */
  async record(tx: SqlTransaction, ctx: RabbitContext): Promise<boolean> {
    checkTransaction(tx);
    const messageId = requireMessageId(ctx);
    await this.#table.checkInTransaction(tx);
    return this.#table.record(tx, ctx.queue, messageId);
  }
}

export function requireMessageId(ctx: RabbitContext): string {
  // Avoid `instanceof`, which fails when an app loads both the ESM and the CommonJS build of this package.
  if (typeof (ctx as Partial<RabbitContext> | undefined)?.ack !== 'function') {
    throw new RabbitError(
      'INVALID_MESSAGE',
      "The inbox needs the handler's RabbitContext. In a batch handler, call it with each context in turn.",
    );
  }
  const { messageId } = ctx;
  // amqplib decodes invalid UTF-8 as U+FFFD, so two different binary ids could be mistaken for duplicates.
  if (messageId && !/[\0\uFFFD]/.test(messageId)) return messageId;
  throw new BadMessage(
    'no-message-id',
    `The message has ${messageId ? 'a messageId that is not text' : 'no messageId'}, so the inbox cannot ` +
      'tell it from a duplicate. Have its publisher set one, such as a UUID.',
  );
}
