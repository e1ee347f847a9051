import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { RabbitAdmin } from 'nestjs-warren';
import { expect, it } from 'vitest';
import { startProxy } from '../../support/index.js';
import { testVhost, upTo } from '../../support/test-vhost.js';
import { asUser } from './doctor-helpers.js';

/** Parks `count` messages. Every third is invalid, and the odd ones belong to the tenant acme. */
async function parked(count: number) {
  const here = await testVhost({ queues: { mail: {}, orders: {} } });
  const channel = await here.broker.channel();
  for (const queue of ['mail', 'orders', 'orders.dlq']) await channel.assertQueue(queue);
  await here.fill('orders.dlq', count, (n) => ({
    messageId: n === 5 ? undefined : `id-${n}-x`,
    contentType: 'application/json',
    headers: {
      'x-warren-queue': 'orders',
      'x-original-routingKey': 'order.placed',
      'x-warren-reason': n % 3 ? 'exhausted' : 'invalid',
      'x-exception-message': n % 3 ? `No order ${n}` : 'total: Required',
      tenant: n % 2 ? 'acme' : 'a=b',
      account: { '!': 'long', value: 2n ** 60n + BigInt(n) },
    },
  }));
  return here;
}

it('goes from the overview to a group, and replays a part of it after a dry run', async () => {
  const { warren, drain } = await parked(6);

  expect((await warren('dlq')).stdout).toMatch(
    /^queue .*\norders +6 +0 +0\nmail +0 .*warren dlq groups orders\n$/s,
  );
  const groups = (await warren('dlq', 'groups', 'orders', '--json')).json();
  expect(groups).toMatchObject([
    { count: 4, reason: 'exhausted', error: 'No order *' },
    { count: 2, reason: 'invalid', error: 'total: Required' },
  ]);
  const part = ['dlq', 'replay', 'orders', '--group', groups[0].id, '--header', 'tenant=a=b'];
  expect((await warren(...part, '--dry-run')).stdout).toContain('Would replay 2 messages');
  expect((await warren(...part, '--json')).json()).toEqual({ replayed: 2 });
  await warren(
    'dlq',
    'discard',
    'orders',
    '--reason',
    'invalid',
    '--header',
    `account=${2n ** 60n + 3n}`,
    '--yes',
  );

  expect([await drain('orders'), await drain('orders.dlq')]).toEqual([
    [2, 4],
    [0, 1, 5],
  ]);
});

it("repairs one message, found by its id's prefix or its fingerprint", async () => {
  const { warren, write, folder, broker, drain } = await parked(6);
  const replay = (...args: string[]) => warren('dlq', 'replay', 'orders', '--body', 'body.json', ...args);

  const fingerprint = /\(no id\).*fingerprint (\w+)/.exec(
    (await warren('dlq', 'list', 'orders')).stdout,
  )![1]!;
  await warren('dlq', 'show', 'orders', '--fingerprint', fingerprint, '--save-body', 'body.json');
  expect(await readFile(join(folder, 'body.json'), 'utf8')).toBe('5');
  expect(await replay('--id', 'id-')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('5 ids start'),
  });
  await write('body.json', '{"total":');
  expect(await replay('--id', 'id-3')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('not JSON'),
  });
  await write('body.json', '\uFEFF33\r\n');
  const { messageId } = (await replay('--id', 'id-3', '--json')).json();

  expect(messageId).toMatch(/^id-3-x\.edit-/);
  expect(await broker.take('orders')).toMatchObject({
    content: Buffer.from('33\r\n'),
    properties: { messageId },
    headers: { 'x-original-routingKey': 'order.placed', 'x-original-message-id': 'id-3-x' },
  });
  expect(await drain('orders.dlq')).toEqual([0, 1, 2, 4, 5]);
});

it('waits for a reader in another process, also without the permission to lock, and outlasts its death', async () => {
  const here = await parked(300);
  const readOnly = await asUser(here, { configure: '^$', write: '^$', read: '^orders\\.dlq$' });
  const proxy = await startProxy(here.url);
  const list = ['dlq', 'list', 'orders', '--json'];
  const first = here.startWarren([...list, '--url', proxy.url]);
  await new Promise<void>((resolve) =>
    proxy.when('toClient', 'id-10-x', () => {
      first.child.kill('SIGSTOP');
      resolve();
    }),
  );

  const others = [here.startWarren(list), here.startWarren([...list, ...readOnly])];
  for (const { output } of others)
    await expect.poll(() => output.stderr).toContain('Waiting for another reader');
  others[0]!.child.kill('SIGINT');
  expect(await others[0]!.ended).toMatchObject({ code: 2, stderr: expect.stringContaining('Interrupted') });
  first.child.kill('SIGKILL');

  expect((await others[1]!.ended).json()).toHaveLength(300);
  expect(await here.drain('orders.dlq')).toEqual(upTo(300));
});

it('shows everything to two apps that may not declare the lock', async () => {
  const here = await parked(300);
  const [, url] = await asUser(here, { configure: '^$', write: '^$', read: '.*' });
  await here.configure({ connection: { url }, declare: false, queues: { orders: {} } });
  const apps = [await here.startApp(), await here.startApp()];

  const lists = await Promise.all(apps.map(({ app }) => app.get(RabbitAdmin).deadLetters('orders').list()));

  expect(lists.map(({ length }) => length)).toEqual([300, 300]);
});
