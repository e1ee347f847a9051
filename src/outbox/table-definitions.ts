import { prepareTables, qualifiedName } from '../postgres/versioned-tables.js';
import { type OutboxSettings, type OutboxTableNames, parseTableNames } from './outbox-options.js';

/** The format version of the outbox and inbox tables and their rows, which must stay readable across upgrades. */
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

/** Returns the SQL that creates the outbox and inbox tables in an existing schema, for use in your own migration. */
export function outboxSql(names: OutboxTableNames = {}): string {
  const checked = parseTableNames(names);
  return TABLE_KEYS.map((key) => DEFINITIONS[key](qualifiedName(checked.schema, checked[key]))).join('\n');
}

export function prepareOutboxTables(settings: OutboxSettings, timeout: number): Promise<void> {
  const tables = TABLE_KEYS.map((key) => ({ option: key, name: settings[key], createSql: DEFINITIONS[key] }));
  const owner = { moduleName: 'OutboxModule', sqlFunction: 'outboxSql()', format: FORMAT };
  return prepareTables({ ...settings, ...owner, timeout }, tables);
}
