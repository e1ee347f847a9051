import { prepareTables, qualifiedName, type Table } from '../postgres/versioned-tables.js';
import {
  type OutboxSettings,
  type OutboxSqlOptions,
  type OutboxTableNames,
  parseSqlOptions,
} from './outbox-options.js';
import { scheduleTables } from './schedules/definitions.js';

/** The format version of the outbox and inbox tables, which must stay readable across upgrades. */
export const FORMAT = 1;

const DEFINITIONS = {
  outboxTable: (table: string): string => `CREATE TABLE ${table} (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  format smallint NOT NULL DEFAULT ${FORMAT},
  exchange text NOT NULL,
  routing_key text NOT NULL,
  mandatory boolean NOT NULL,
  properties json NOT NULL,
  body bytea NOT NULL,
  written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  deliver_at timestamptz,
  attempts integer NOT NULL DEFAULT 0,
  next_attempt_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  last_error text
);
CREATE INDEX ON ${table} (next_attempt_at, id);
`,
  inboxTable: (table: string): string => `CREATE TABLE ${table} (
  format smallint NOT NULL DEFAULT ${FORMAT},
  queue text NOT NULL,
  message_id text NOT NULL,
  handled_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (queue, message_id)
);
CREATE INDEX ON ${table} (handled_at);
`,
};

type TableKey = keyof typeof DEFINITIONS;

const TABLE_KEYS = Object.keys(DEFINITIONS) as TableKey[];

/** The migration steps. A step only adds objects and never changes, so that earlier releases keep running after it. */
const STEPS = [outboxAndInboxTables, scheduleTables];

/** Returns the SQL of one migration step, for an existing schema. Run each step once, in order. */
export function outboxSql(options: OutboxSqlOptions = {}): string {
  const { step, ...names } = parseSqlOptions(options);
  const tables = STEPS[step - 1]!(names);
  return tables.map(({ name, createSql }) => createSql(qualifiedName(names.schema, name))).join('\n');
}

function outboxAndInboxTables(names: Required<OutboxTableNames>): Table[] {
  return TABLE_KEYS.map((key) => ({ option: key, name: names[key], createSql: DEFINITIONS[key] }));
}

export function prepareOutboxTables(settings: OutboxSettings, timeout: number): Promise<void> {
  const owner = { moduleName: 'OutboxModule', sqlFunction: 'outboxSql()', format: FORMAT };
  return prepareTables({ ...settings, ...owner, timeout }, outboxAndInboxTables(settings));
}
