// Each adapter describes only the methods that it uses, so no library has to be installed, not even for its types.
// A parameter of type `never` stands for one of the library's own types.
import { randomUUID } from 'node:crypto';
import { RabbitError } from '../util/errors.js';
import { withoutStatement } from './database-errors.js';
import { hasMethods } from './known-libraries.js';
import { escapeDollarSigns, toQuestionMarks } from './placeholders.js';
import type { SqlTransaction } from './transactions.js';

/** Adapts the `tx` of `prisma.$transaction(async (tx) => ...)`. */
export function fromPrisma(tx: {
  $queryRawUnsafe(query: string, ...values: unknown[]): PromiseLike<unknown>;
}): SqlTransaction {
  return adapt(
    'fromPrisma needs an open transaction: the tx of prisma.$transaction(async (tx) => ...)',
    () => hasMethods(tx, '$queryRawUnsafe') && !hasMethods(tx, '$connect'),
    (text, values) => tx.$queryRawUnsafe(text, ...values),
  );
}

/** Adapts the `tx` of Drizzle's `db.transaction(async (tx) => ...)`. */
export function fromDrizzle(tx: {
  execute(query: never): PromiseLike<unknown>;
  rollback(): unknown;
}): SqlTransaction {
  return adapt(
    'fromDrizzle needs an open transaction: the tx of db.transaction(async (tx) => ...)',
    () => hasMethods(tx, 'execute', 'rollback'),
    (sql, params) => {
      // An SQLWrapper whose SQL is already built. Drizzle's `sql` tag would have to be imported.
      const built = { toQuery: (): object => ({ sql, params }) };
      return tx.execute({ getSQL: (): object => built } as never);
    },
  );
}

/** Adapts the `trx` of Kysely's `db.transaction().execute(async (trx) => ...)`, or of `db.startTransaction()`. */
export function fromKysely(trx: {
  readonly isTransaction: boolean;
  executeQuery(query: never): PromiseLike<unknown>;
}): SqlTransaction {
  return adapt(
    'fromKysely needs an open transaction: the trx of db.transaction().execute(async (trx) => ...)',
    () => hasMethods(trx, 'executeQuery') && trx.isTransaction,
    (sql, parameters) => {
      // The CompiledQuery that `CompiledQuery.raw(sql, parameters)` returns.
      const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
      return trx.executeQuery({ sql, parameters, query, queryId: { queryId: randomUUID() } } as never);
    },
  );
}

/** Adapts the `trx` of `knex.transaction()`, which is also what Objection.js uses. */
export function fromKnex(trx: {
  raw(sql: string, bindings: never): PromiseLike<unknown>;
  isCompleted(): boolean;
}): SqlTransaction {
  return adapt(
    'fromKnex needs an open transaction: the trx of knex.transaction(async (trx) => ...)',
    () => hasMethods(trx, 'raw', 'isCompleted'),
    (text, values) => {
      const [sql, bindings] = toQuestionMarks(text, values);
      return trx.raw(sql, bindings as never);
    },
  );
}

/** Adapts the transaction of `sequelize.transaction()`. */
export function fromSequelize(
  sequelize: { query(sql: string, options: never): PromiseLike<unknown> },
  transaction: { afterCommit(callback: never): unknown },
): SqlTransaction {
  return adapt(
    'fromSequelize needs an open transaction after the Sequelize instance: fromSequelize(sequelize, transaction)',
    () => hasMethods(sequelize, 'query') && hasMethods(transaction, 'afterCommit'),
    (text, bind) => {
      const options = { bind, transaction, type: 'SELECT', raw: true, plain: false };
      return sequelize.query(escapeDollarSigns(text), options as never);
    },
  );
}

/** Adapts a MikroORM `EntityManager` inside `em.transactional()` or `@Transactional()`, or after `em.begin()`. */
export function fromMikroOrm(em: {
  execute(query: string, params: unknown[]): PromiseLike<unknown>;
  isInTransaction(): boolean;
}): SqlTransaction {
  return adapt(
    'fromMikroOrm needs an open transaction: the em of em.transactional(async (em) => ...)',
    () => hasMethods(em, 'execute', 'isInTransaction') && em.isInTransaction(),
    // Without values, MikroORM does not look for `?`, and would keep the escapes.
    (text, values) =>
      values.length > 0 ? em.execute(...toQuestionMarks(text, values)) : em.execute(text, []),
  );
}

/** Outside a transaction each statement would commit at once, so a message could be sent for a change that failed. */
function adapt(usage: string, isTransaction: () => boolean, run: SqlTransaction['query']): SqlTransaction {
  return {
    async query(text: string, values: unknown[] = []): Promise<unknown> {
      if (!isTransaction()) throw new RabbitError('INVALID_MESSAGE', `${usage}.`);
      try {
        return await run(text, values);
      } catch (error) {
        throw values.length > 0 ? withoutStatement(error, text) : error;
      }
    },
  };
}
