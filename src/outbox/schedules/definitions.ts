import { createHash } from 'node:crypto';
import { qualifiedName, type Table } from '../../postgres/versioned-tables.js';
import { MAX_NAME_BYTES, type OutboxTableNames } from '../outbox-options.js';

/** The format version of the schedule tables. */
export const SCHEDULE_FORMAT = 1;

export type OutboxLocation = Pick<Required<OutboxTableNames>, 'schema' | 'outboxTable'>;

/**
 * The name of a table or function that belongs to an outbox table. It follows the outbox's name, so that services that
 * share a database and have their own outboxes also have their own schedules.
 */
export function nameBeside(outboxTable: string, suffix: string): string {
  const name = `${outboxTable}_${suffix}`;
  if (Buffer.byteLength(name) <= MAX_NAME_BYTES) return name;
  return `warren_${createHash('sha256').update(outboxTable).digest('hex').slice(0, 16)}_${suffix}`;
}

/** The quoted names of the two tables and the function. */
export function scheduleNames({
  schema,
  outboxTable,
}: OutboxLocation): Record<'schedules' | 'recurring' | 'change', string> {
  const named = (suffix: string): string => qualifiedName(schema, nameBeside(outboxTable, suffix));
  return { schedules: named('schedules'), recurring: named('recurring'), change: named('change_schedule') };
}

export function scheduleTables(location: OutboxLocation): [Table, Table] {
  const { change } = scheduleNames(location);
  const table = (suffix: string, createSql: Table['createSql']): Table => ({
    name: nameBeside(location.outboxTable, suffix),
    option: 'outboxTable',
    createSql,
  });
  return [
    table('schedules', (name) => createSchedules(name) + createChangeFunction(change, name)),
    table('recurring', createRecurring),
  ];
}

/** With the "C" collation, the primary key also serves searches by prefix. `position` orders rows that are due together. */
function createSchedules(table: string): string {
  return `CREATE TABLE ${table} (
  schedule_id text COLLATE "C" PRIMARY KEY,
  format smallint NOT NULL DEFAULT ${SCHEDULE_FORMAT},
  exchange text NOT NULL,
  routing_key text NOT NULL,
  mandatory boolean NOT NULL,
  properties json NOT NULL,
  body bytea NOT NULL,
  due_at timestamptz NOT NULL,
  position bigint GENERATED ALWAYS AS IDENTITY
);
CREATE INDEX ON ${table} (due_at, position);
`;
}

/**
 * Creates the function that moves a schedule to `new_due_at`, or cancels it if that is null. It returns whether a
 * message was waiting. It is a function because only a function can catch an error within one statement.
 *
 * - READ COMMITTED: a row that another transaction deletes and inserts again is missed by the first try, so it loops.
 * - Stricter levels: changing a row that was sent after the snapshot raises a serialization failure, although the answer
 *   is simply false. And a row written after the snapshot is invisible, although it waits. A trial insert tells the two
 *   apart, because the primary key ignores snapshots: it succeeds if no row waits, and otherwise raises the failure.
 */
function createChangeFunction(name: string, table: string): string {
  const change = (indent: string): string =>
    [
      `IF new_due_at IS NULL THEN DELETE FROM ${table} WHERE schedule_id = id;`,
      `ELSE UPDATE ${table} SET due_at = new_due_at WHERE schedule_id = id;`,
      'END IF;',
      'IF FOUND THEN RETURN true; END IF;',
    ].join(`\n${indent}`);
  const body = `
BEGIN
  IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') THEN
    LOOP
      ${change('      ')}
      IF NOT EXISTS (SELECT FROM ${table} WHERE schedule_id = id) THEN RETURN false; END IF;
    END LOOP;
  END IF;
  BEGIN
    ${change('    ')}
  EXCEPTION WHEN serialization_failure THEN NULL;
  END;
  INSERT INTO ${table} (schedule_id, exchange, routing_key, mandatory, properties, body, due_at)
  VALUES (id, '', '', false, 'null', '', 'infinity') ON CONFLICT DO NOTHING;
  IF NOT FOUND THEN RAISE serialization_failure; END IF;
  DELETE FROM ${table} WHERE schedule_id = id AND NOT isfinite(due_at);
  RETURN false;
END
`;
  return `CREATE OR REPLACE FUNCTION ${name} (id text, new_due_at timestamptz) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS ${dollarQuoted(body)};
`;
}

function createRecurring(table: string): string {
  return `CREATE TABLE ${table} (
  key text PRIMARY KEY,
  format smallint NOT NULL DEFAULT ${SCHEDULE_FORMAT},
  definition text NOT NULL,
  defined_at timestamptz NOT NULL,
  last_time timestamptz NOT NULL
);
`;
}

/** Quotes a function's body with a tag that the table's name, which is part of the body, does not contain. */
function dollarQuoted(body: string): string {
  let tag = '$body$';
  while (body.includes(tag)) tag = tag.replace('body', 'body_');
  return `${tag}${body}${tag}`;
}
