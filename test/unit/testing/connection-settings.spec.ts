import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it, vi } from 'vitest';
import { appOn, codeOf } from '../../support/memory-app.js';

it('never calls a password function, so that a test needs no identity provider', async () => {
  const password = vi.fn(() => 'token');
  const { rabbit } = await appOn(new MemoryBroker(), { connection: { password }, queues: { jobs: {} } });

  expect(await codeOf(rabbit.send('jobs', 1))).toBe('ok');
  expect(password).not.toHaveBeenCalled();
});

it('refuses headers that do not fit connection.frameMax', async () => {
  const { rabbit } = await appOn(new MemoryBroker(), {
    connection: { frameMax: '8KiB' },
    queues: { jobs: {} },
  });
  const send = (bytes: number) => codeOf(rabbit.send('jobs', 1, { headers: { note: 'x'.repeat(bytes) } }));

  expect([await send(7000), await send(9000)]).toEqual(['ok', 'REFUSED']);
});
