import { type OutboxTableNames, parseSqlOptions } from '../../outbox/outbox-options.js';
import { nameBeside, type OutboxLocation } from '../../outbox/schedules/definitions.js';
import { qualifiedName, type Table } from '../../postgres/versioned-tables.js';

/** The format version of the saga tables and their rows. It is not the `version` of a saga's state. */
export const SAGA_FORMAT = 1;

export const SAGA_OWNER = { moduleName: 'SagaModule', sqlFunction: 'sagaSql()', format: SAGA_FORMAT };

/** The history keeps this many of a saga's latest steps. A step's `slot` is its number modulo this. */
export const HISTORY_LENGTH = 100;

/** An element of the `timeouts` column. Only the message that carries this `id` may run the timeout. */
export interface StoredTimeout {
  readonly name: string;
  readonly id: string;
  /** In milliseconds since the epoch. */
  readonly dueAt: number;
}

/** The history's `entry` column. */
export interface StoredStep {
  /** `ignored` is a second start or a late message for which the saga has no step. */
  readonly kind: 'start' | 'message' | 'timeout' | 'after-end' | 'ignored';
  /** The message's routing key, or the timeout's name. */
  readonly trigger: string;
  /** The method that ran. */
  readonly method?: string;
  readonly messageId: string;
  /** The routing keys of the first 20 messages that the step published. */
  readonly published: readonly string[];
  readonly timeoutsSet: readonly string[];
  /** Present on the step that ended the saga. */
  readonly outcome?: string;
}

/** Returns the SQL that creates the saga tables. Run it once, after steps 1 and 2 of `outboxSql`, with the same names. */
export function sagaSql(options: OutboxTableNames = {}): string {
  const location = parseSqlOptions(options, 'sagaSql');
  return sagaTables(location)
    .map(({ name, createSql }) => createSql(qualifiedName(location.schema, name)))
    .join('\n');
}

export function sagaTables({ outboxTable }: OutboxLocation): [Table, Table] {
  return [
    { name: nameBeside(outboxTable, 'sagas'), option: 'outboxTable', createSql: createSagas },
    { name: nameBeside(outboxTable, 'saga_history'), option: 'outboxTable', createSql: createHistory },
  ];
}

export function sagaTableNames(location: OutboxLocation): Record<'sagas' | 'history', string> {
  const [sagas, history] = sagaTables(location);
  const { schema } = location;
  return { sagas: qualifiedName(schema, sagas.name), history: qualifiedName(schema, history.name) };
}

/** `state` is `json` because `jsonb` cannot hold every string, and reorders keys. */
function createSagas(table: string): string {
  return `CREATE TABLE ${table} (
  name text COLLATE "C" NOT NULL,
  key text COLLATE "C" NOT NULL,
  format smallint NOT NULL DEFAULT ${SAGA_FORMAT},
  version integer NOT NULL,
  state json,
  timeouts jsonb NOT NULL DEFAULT '[]',
  steps bigint NOT NULL DEFAULT 0,
  outcome text,
  started_at timestamptz NOT NULL,
  updated_at timestamptz NOT NULL,
  ended_at timestamptz,
  expires_at timestamptz,
  PRIMARY KEY (name, key)
);
CREATE INDEX ON ${table} (updated_at);
CREATE INDEX ON ${table} (expires_at) WHERE expires_at IS NOT NULL;
`;
}

function createHistory(table: string): string {
  return `CREATE TABLE ${table} (
  name text COLLATE "C" NOT NULL,
  key text COLLATE "C" NOT NULL,
  slot smallint NOT NULL,
  format smallint NOT NULL DEFAULT ${SAGA_FORMAT},
  step bigint NOT NULL,
  ran_at timestamptz NOT NULL,
  entry json NOT NULL,
  PRIMARY KEY (name, key, slot)
);
`;
}
