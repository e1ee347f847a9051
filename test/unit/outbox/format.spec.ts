import fc from 'fast-check';
import { outboxSql } from 'nestjs-warren/outbox';
import { expect, it } from 'vitest';
import { roundUpDelay } from '../../../src/outbox/relay.js';
import { restoreProperties, rowFormatOf, storeProperties } from '../../../src/outbox/stored-properties.js';

it('keeps the tables of format 1 as they are', () => {
  expect(outboxSql()).toBe(`CREATE TABLE "public"."warren_outbox" (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  format smallint NOT NULL DEFAULT 1,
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
CREATE INDEX ON "public"."warren_outbox" (next_attempt_at, id);

CREATE TABLE "public"."warren_inbox" (
  format smallint NOT NULL DEFAULT 1,
  queue text NOT NULL,
  message_id text NOT NULL,
  handled_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (queue, message_id)
);
CREATE INDEX ON "public"."warren_inbox" (handled_at);
`);
});

it.each(['', 'a\0b', 'é'.repeat(32), 7])('refuses %j as the name of a table', (outboxTable) => {
  expect(() => outboxSql({ outboxTable } as never)).toThrow('outboxSql: outboxTable: is not a valid name');
});

it('gives format 2 only to a row that an older relay would misread', () => {
  const formatOf = (headers: Record<string, unknown>) => rowFormatOf(storeProperties({ headers }));

  expect(formatOf({ list: [{ id: 1n }] })).toBe(2);
  expect(formatOf({ $int64: '1', table: { $int64: '1' }, text: '{"$int64":"1"}' })).toBe(1);
});

it('restores any headers as they were stored', () => {
  const key = fc.oneof(
    fc.constantFrom('$', '$base64', '$$base64', '$int64', '__proto__', 'type', 'data'),
    fc.string(),
  );
  const { table } = fc.letrec((tie) => ({
    table: fc.array(fc.tuple(key, tie('value')), { maxLength: 4 }).map(Object.fromEntries),
    value: fc.oneof(
      { maxDepth: 3 },
      fc.oneof(fc.string({ unit: 'binary' }), fc.integer(), fc.bigInt(), fc.boolean(), fc.constant(null)),
      fc.uint8Array().map((bytes) => Buffer.from(bytes)),
      fc.array(tie('value'), { maxLength: 3 }),
      tie('table'),
    ),
  }));
  fc.assert(
    fc.property(table, (headers) => {
      expect(restoreProperties(storeProperties({ headers }))).toEqual({ headers });
    }),
    { seed: 1, numRuns: 300 },
  );
});

it('rounds the rest of a delay up, by less than 10 ms or 1 %, and never by a second', () => {
  expect([0, 1, 997, 1991, 14_987, 899_987].map(roundUpDelay)).toEqual([0, 10, 1000, 2000, 15_000, 900_000]);
  fc.assert(
    fc.property(fc.nat(), (delay) => {
      const added = roundUpDelay(delay) - delay;
      return added >= 0 && added < Math.min(Math.max(delay / 100, 10), 1000);
    }),
    { seed: 1 },
  );
});
