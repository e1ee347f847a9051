import { escapeLiteral, type Pool } from 'pg';
import { type OutboxTableNames, parseSqlOptions } from '../../outbox/outbox-options.js';
import { DatabaseClock, epochMilliseconds } from '../../postgres/database-clock.js';
import { DATABASE_TIMEOUT } from '../../postgres/pool.js';
import { runStatement } from '../../postgres/single-statement.js';
import { TablesOnDemand } from '../../postgres/tables-on-demand.js';
import { ignore } from '../../util/async.js';
import {
  SAGA_OWNER,
  sagaTableNames,
  sagaTables,
  type StoredStep,
  type StoredTimeout,
} from './definitions.js';
import { isStorableText, MAX_KEY_BYTES } from './limits.js';
import { checkFilter, type SagaFilter, type SagaStatus, toCursor } from './saga-filter.js';

export interface SagaSummary {
  readonly name: string;
  readonly key: string;
  readonly status: SagaStatus;
  /** What the saga passed to `end`. Undefined while it is open. */
  readonly outcome: string | undefined;
  /** The version of the stored state. */
  readonly version: number;
  /** How many steps the saga has had, including those that the history no longer holds. */
  readonly steps: number;
  readonly startedAt: Date;
  /** The time of the latest step. */
  readonly updatedAt: Date;
  readonly endedAt: Date | undefined;
  /** The timeouts that are set and have not run, the earliest first. */
  readonly timeouts: readonly { readonly name: string; readonly dueAt: Date }[];
  /** Pass this as `after` to list the sagas that follow. */
  readonly cursor: string;
}

export interface SagaHistoryEntry extends StoredStep {
  /** The step's number, starting at 1. */
  readonly step: number;
  readonly at: Date;
}

export interface SagaDetails<State = unknown> extends SagaSummary {
  /** The state's JSON as it is stored, without `migrate` or the schema applied. */
  readonly state: State;
  /** The latest 100 steps, the oldest first. */
  readonly history: readonly SagaHistoryEntry[];
}

export interface SagaCounts {
  readonly name: string;
  /** Includes the idle ones. */
  readonly open: number;
  readonly idle: number;
  readonly ended: number;
}

interface SagasOptions extends Pick<OutboxTableNames, 'schema' | 'outboxTable'> {
  readonly pool: Pool;
  /** @internal */
  readonly clock?: DatabaseClock;
}

type SummaryRow = Record<Exclude<keyof SagaSummary, 'outcome' | 'endedAt' | 'cursor'>, string> &
  Record<'outcome' | 'endedAt', string | null>;

/** Reads committed sagas, on a connection from the pool. `SagaModule` provides it, and a script can construct one. */
export class Sagas {
  readonly #pool: Pool;
  readonly #clock: DatabaseClock;
  readonly #names: Record<'sagas' | 'history', string>;
  readonly #tables: TablesOnDemand;

  constructor(options: SagasOptions) {
    const { pool, schema, outboxTable, clock = new DatabaseClock() } = options;
    const location = parseSqlOptions({ schema, outboxTable }, 'Sagas');
    const settings = { ...location, ...SAGA_OWNER, pool, createTables: false, timeout: DATABASE_TIMEOUT };
    this.#pool = pool;
    this.#clock = clock;
    this.#names = sagaTableNames(location);
    this.#tables = new TablesOnDemand(settings, sagaTables(location), ignore);
  }

  /** Whether the database has the saga tables. Without them, the other methods find nothing. */
  available(): Promise<boolean> {
    return this.#tables.exist();
  }

  /** Resolves to undefined for a saga that has not started, or was deleted after `keepEnded`. */
  async get<State = unknown>(name: string, key: string): Promise<SagaDetails<State> | undefined> {
    if (![name, key].every((text) => isStorableText(text, MAX_KEY_BYTES))) return undefined;
    const where = `name = ${escapeLiteral(name)} AND key = ${escapeLiteral(key)}`;
    const [row] = await this.#select<SummaryRow & Record<'state' | 'history', string | null>>(`
      SELECT ${this.#summaryColumns(checkFilter({}).idleFor)}, state::text,
        (SELECT json_agg(json_build_array(step, ${epochMilliseconds('ran_at')}, entry) ORDER BY step)::text
         FROM ${this.#names.history} WHERE ${where}) AS history
      FROM ${this.#names.sagas} WHERE ${where}`);
    if (!row) return undefined;
    const history = JSON.parse(row.history ?? '[]') as [number, string, StoredStep][];
    return {
      ...toSummary(row),
      state: (row.state === null ? undefined : JSON.parse(row.state)) as State,
      history: history.map(([step, at, entry]) => ({ step, at: new Date(Number(at)), ...entry })),
    };
  }

  /**
   * Lists sagas without their state and history. The one with the latest step comes first.
   *
   * @throws `INVALID_MESSAGE` for a bad filter.
   */
  async list(filter: SagaFilter = {}): Promise<SagaSummary[]> {
    const { name, status, idleFor, outcome, keyPrefix, limit, after } = checkFilter(filter);
    const byStatus = { open: 'outcome IS NULL', idle: this.#isIdle(idleFor), ended: 'outcome IS NOT NULL' };
    const position = after && [new Date(after[0]).toISOString(), after[1], after[2]].map(escapeLiteral);
    const conditions = [
      name && `name = ${escapeLiteral(name)}`,
      status && byStatus[status],
      outcome && `outcome = ${escapeLiteral(outcome)}`,
      keyPrefix && `key LIKE ${escapeLiteral(`${keyPrefix.replace(/[\\%_]/g, '\\$&')}%`)}`,
      position && `(updated_at, name, key) < (${position.join(', ')})`,
    ];
    const rows = await this.#select<SummaryRow>(`
      SELECT ${this.#summaryColumns(idleFor)} FROM ${this.#names.sagas}
      WHERE ${conditions.filter(Boolean).join(' AND ') || 'true'}
      ORDER BY updated_at DESC, name DESC, key DESC LIMIT ${limit}`);
    return rows.map(toSummary);
  }

  /** Counts the sagas of each name. This scans the whole table. */
  async counts(filter: Pick<SagaFilter, 'idleFor'> = {}): Promise<SagaCounts[]> {
    const rows = await this.#select<Record<keyof SagaCounts, string>>(`
      SELECT name, (count(*) - count(outcome))::text AS open, count(outcome)::text AS ended,
        (count(*) FILTER (WHERE ${this.#isIdle(checkFilter(filter).idleFor)}))::text AS idle
      FROM ${this.#names.sagas} GROUP BY name ORDER BY name`);
    return rows.map(({ name, open, idle, ended }) => ({
      name,
      open: Number(open),
      idle: Number(idle),
      ended: Number(ended),
    }));
  }

  async #select<Row extends object>(statement: string): Promise<Row[]> {
    return (await this.available()) ? runStatement<Row>(this.#pool, statement, {}) : [];
  }

  #summaryColumns(idleFor: number): string {
    return `name, key, outcome, version::text, steps::text, timeouts::text,
      CASE WHEN outcome IS NOT NULL THEN 'ended' WHEN ${this.#isIdle(idleFor)} THEN 'idle' ELSE 'open' END AS status,
      ${epochMilliseconds('started_at')} AS "startedAt", ${epochMilliseconds('updated_at')} AS "updatedAt",
      ${epochMilliseconds('ended_at')} AS "endedAt"`;
  }

  /** The timeouts are stored in the order of their due times, so the last one is the latest. */
  #isIdle(idleFor: number): string {
    const now = this.#clock.statementStart();
    return `(outcome IS NULL AND updated_at <= ${now} - ${idleFor} * interval '1 ms'
      AND coalesce((timeouts -> -1 ->> 'dueAt')::float8, 0) <= extract(epoch FROM ${now}) * 1000)`;
  }
}

function toSummary(row: SummaryRow): SagaSummary {
  const timeouts = JSON.parse(row.timeouts) as StoredTimeout[];
  return {
    name: row.name,
    key: row.key,
    status: row.status as SagaStatus,
    outcome: row.outcome ?? undefined,
    version: Number(row.version),
    steps: Number(row.steps),
    startedAt: new Date(Number(row.startedAt)),
    updatedAt: new Date(Number(row.updatedAt)),
    endedAt: row.endedAt === null ? undefined : new Date(Number(row.endedAt)),
    timeouts: timeouts.map(({ name, dueAt }) => ({ name, dueAt: new Date(dueAt) })),
    cursor: toCursor([Number(row.updatedAt), row.name, row.key]),
  };
}
