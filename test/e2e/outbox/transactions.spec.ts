import { SpanKind } from '@opentelemetry/api';
import { RabbitConsumers, type RabbitContext } from 'nestjs-warren';
import { openTelemetry } from 'nestjs-warren/otel';
import type { SqlTransaction } from 'nestjs-warren/outbox';
import type { QueryResult } from 'pg';
import { DataSource } from 'typeorm';
import { describe, expect, it, onTestFinished } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { startSdk } from '../../support/otel-sdk.js';
import { unique } from '../../support/index.js';
import { transaction, usePostgres } from '../../support/postgres.js';

const { startOutbox, server } = usePostgres();

/** An app, and the context of a message that it has handled. */
async function withContext() {
  const started = await startOutbox();
  const handled = deferred<RabbitContext>();
  await started.app.get(RabbitConsumers).subscribe('orders', (_, ctx) => handled.resolve(ctx));
  await started.rabbit.send('orders', {});
  return { ...started, ctx: await handled.promise };
}

describe('inbox.record', () => {
  it('refuses anything but an open transaction, and records nothing', async () => {
    const { inbox, pool, ctx, select } = await withContext();
    const source = await new DataSource({ type: 'postgres', url: server().url }).initialize();
    const client = await pool.connect();
    onTestFinished(() => (client.release(), source.destroy()));
    const wrapped: SqlTransaction = { query: (text, values) => pool.query(text, values) };

    for (const notOne of [pool, client, source, source.manager, wrapped]) {
      await expect(inbox.record(notOne, ctx)).rejects.toMatchObject({
        code: 'INVALID_MESSAGE',
        message: expect.stringContaining('needs an open transaction'),
      });
    }

    expect(await select('SELECT FROM warren_inbox')).toEqual([]);
  });

  async function recordTwice(shape: (result: QueryResult) => unknown) {
    const { inbox, pool, ctx } = await withContext();
    return transaction(pool, async (client) => {
      const tx: SqlTransaction = { query: (text, values) => client.query(text, values).then(shape) };
      return [await inbox.record(tx, ctx), await inbox.record(tx, ctx)];
    });
  }

  it.each<[string, (result: QueryResult) => unknown]>([
    ['rows', ({ rows }) => rows],
    ['{ rows }', ({ rows }) => ({ rows })],
    ['rows that are arrays', ({ rows }) => rows.map(Object.values)],
  ])('reads %s', async (_, shape) => {
    expect(await recordTwice(shape)).toEqual([true, false]);
  });

  it.each<[string, (result: QueryResult) => unknown]>([
    ['[rows, metadata]', (result) => [result.rows, result]],
    ['[rows]', ({ rows }) => [rows]],
    ['no rows, whatever happened', () => []],
    ['a count', ({ rowCount }) => rowCount],
  ])('refuses to guess from %s', async (_, shape) => {
    await expect(recordTwice(shape)).rejects.toThrow('must resolve to the rows, or to { rows }');
  });
});

it('the outbox takes a pool, and then commits the message at once', async () => {
  const { outbox, pool, broker } = await startOutbox();

  await outbox.send(pool, 'orders', 1);

  expect((await broker.take(unique('orders'))).json).toBe(1);
});

it('OpenTelemetry counts an outbox message when the relay sends it, and never after a rollback', async () => {
  const sdk = startSdk();
  const { outbox, pool, commit, broker } = await startOutbox({ middleware: openTelemetry() });
  const sent = async () =>
    (await sdk.metric('messaging.client.sent.messages')).points?.map(({ value }) => value);

  await transaction(pool, (tx) => outbox.send(tx, 'orders', 1), 'ROLLBACK');
  expect(await sent()).toBeUndefined();
  await commit('orders', 2);

  const [, created] = await sdk.spans('create', 2);
  const [published] = await sdk.spans('publish');
  const { spanId } = created!.spanContext();
  expect(await sent()).toEqual([1]);
  expect(created).toMatchObject({
    kind: SpanKind.PRODUCER,
    attributes: { 'messaging.operation.type': 'create' },
  });
  expect(published).toMatchObject({ kind: SpanKind.CLIENT, links: [{ context: { spanId } }] });
  expect((await broker.take(unique('orders'))).headers.traceparent).toContain(spanId);
});
