import { escapeLiteral } from 'pg';
import { hasFreeConnection } from './pool.js';
import { runStatement } from './single-statement.js';
import { queryRows, type SqlTransaction } from './transactions.js';
import {
  checkTable,
  CREATION_LOCK,
  missingTable,
  prepareTables,
  qualifiedName,
  type Table,
  type TableSettings,
} from './versioned-tables.js';

/** Tables that are created at their first use, so that an app that never uses them does not get them. */
export class TablesOnDemand {
  /** True once the tables are known to be committed, and to have the right format. */
  private isReady = false;
  private preparing: Promise<void> | undefined;
  private readonly firstName: string;

  /** `onUse` is called for each use until the tables are known to be ready. It should lead to a call of `exist`. */
  constructor(
    private readonly settings: TableSettings,
    private readonly tables: readonly [Table, ...Table[]],
    private readonly onUse: () => void,
  ) {
    this.firstName = qualifiedName(settings.schema, tables[0].name);
  }

  /** Checks the tables on a connection from the pool. With `createTables`, it creates the missing ones. */
  async prepare(): Promise<void> {
    if (this.isReady) return;
    await (this.preparing ??= prepareTables(this.settings, this.tables)
      .then(() => void (this.isReady = true))
      .finally(() => (this.preparing = undefined)));
  }

  /** Whether this instance, another one or a migration has created the tables. Throws if their format is wrong. */
  async exist(signal?: AbortSignal): Promise<boolean> {
    if (this.isReady) return true;
    const statement = `SELECT to_regclass(${escapeLiteral(this.firstName)})::text AS name`;
    const [found] = await runStatement<{ name: string | null }>(this.settings.pool, statement, { signal });
    if (found?.name) await this.prepare();
    return this.isReady;
  }

  /** Makes sure that `tx` can use the tables. Throws `TOPOLOGY_MISMATCH` if they have another format, or are missing without `createTables`. */
  async ensureFor(tx: SqlTransaction): Promise<void> {
    if (this.isReady) return;
    try {
      await this.createIfMissing(tx);
    } finally {
      this.onUse();
    }
  }

  private async createIfMissing(tx: SqlTransaction): Promise<void> {
    const { pool, createTables, schema } = this.settings;
    const lookUp = 'SELECT to_regclass($1::text)::text AS name';
    const [found] = await queryRows<{ name: string | null }>(tx, lookUp, [this.firstName]);
    if (found?.name) {
      for (const table of this.tables) await checkTable(tx, this.settings, table);
      return;
    }
    // A separate connection is better, because other transactions then need not wait for `tx`. But waiting for one
    // could take forever: `tx` may have the pool's last connection, and PGlite has only one.
    if (pool.options.max > 1 && hasFreeConnection(pool)) return this.prepare();
    if (!createTables) throw missingTable(this.settings, this.tables[0]);
    const create = this.tables.map((table) => table.createSql(qualifiedName(schema, table.name))).join('');
    const block = `BEGIN PERFORM pg_advisory_xact_lock(${CREATION_LOCK}); ${create}
      EXCEPTION WHEN duplicate_table THEN NULL; END`;
    // The block is sent in base64 because some ORMs would read a `?` or `$1` in a table name as a parameter.
    const encoded = Buffer.from(`DO ${escapeLiteral(block)}`).toString('base64');
    await tx.query(`DO 'BEGIN EXECUTE convert_from(decode(''${encoded}'', ''base64''), ''UTF8''); END'`, []);
  }
}
