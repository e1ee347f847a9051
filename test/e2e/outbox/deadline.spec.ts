import type { StandardSchemaV1 } from '@standard-schema/spec';
import { defineMessage } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import { transaction, usePostgres } from '../../support/postgres.js';

const { startOutbox } = usePostgres();

it('writes no row for a message whose schema outlasts the deadline', async () => {
  const { outbox, pool, rows } = await startOutbox({ outbox: { relay: false } });
  const checked = deferred();
  const schema: StandardSchemaV1 = {
    '~standard': { version: 1, vendor: 'test', validate: (value) => checked.promise.then(() => ({ value })) },
  };
  const Order = defineMessage({ exchange: '', routingKey: 'orders', schema });

  await transaction(pool, async (tx) => {
    await expect(outbox.publish(tx, Order, 1, { timeout: 20 })).rejects.toMatchObject({ code: 'NOT_SENT' });
    checked.resolve();
    await outbox.publish(tx, Order, 2);
  });

  expect(await rows()).toHaveLength(1);
});
