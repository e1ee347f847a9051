import { afterAll, beforeAll, expect, it } from 'vitest';
import { type Broker, startBroker } from '../../../tools/broker/launcher.js';
import { failureOf, upTo } from '../../support/failure.js';
import { observe, startApp, unique } from '../../support/index.js';
import { ladder } from '../../support/delay-ladder.js';

let node: Broker;

const policy = (name: string, pattern: string, definition: string) =>
  `rabbit_policy:parse_set(<<"/">>, <<"${name}">>, <<"${pattern}">>, <<"${definition.replaceAll('"', '\\"')}">>, <<"0">>, <<"queues">>, <<"test">>)`;

beforeAll(async () => {
  node = await startBroker();
  // This is one `rabbitmqctl` call, because each boots an Erlang VM. By default, RabbitMQ retries a refused dead
  // letter only after 3 minutes.
  const steps = [
    'application:set_env(rabbit, dead_letter_worker_publisher_confirm_timeout, 300)',
    policy('small', '[.]small$', '{"max-length":5,"overflow":"reject-publish"}'),
    policy('short-lived', '[.]wait[.]7000000$', '{"message-ttl":1}'),
    'rabbit_auth_backend_internal:add_user(<<"narrow">>, <<"narrow">>, <<"test">>)',
    'rabbit_auth_backend_internal:set_permissions(<<"narrow">>, <<"/">>, <<".*">>, <<"delay|orders">>, <<".*">>, <<"test">>)',
  ];
  await node.ctl('eval', `${steps.map((step) => `ok = ${step}`).join(', ')}.`);
}, 180_000);

afterAll(() => node.stop());

async function start(queues: Record<string, object>, login = {}) {
  const app = await startApp({ config: { connection: { url: node.url, ...login }, queues } });
  return { ...app, broker: await observe(node.url) };
}

it('keeps the messages for a target that a policy made full, and delivers all once it has room', async () => {
  const { rabbit, broker } = await start({ small: {}, orders: {} });

  await Promise.all(upTo(40).map((n) => rabbit.send('small', n, { delay: 1 })));
  await rabbit.send('orders', 'passes', { delay: 1 });

  expect((await broker.take(unique('orders'))).json).toBe('passes');
  await expect.poll(() => broker.count(unique('small'))).toBe(5);
  const seen = new Set<number>();
  const channel = await broker.channel();
  await channel.consume(unique('small'), (message) => seen.add(Number(message?.content)), { noAck: true });
  await expect.poll(() => seen).toEqual(new Set(upTo(40)));
});

it('delivers early under a message-ttl policy that matches a wait queue', async () => {
  const { rabbit, broker } = await start({ orders: {} });

  await rabbit.send('orders', 'early', { delay: 7_000_000 });

  expect((await broker.take(unique('orders'))).json).toBe('early');
});

it('binds the permitted target queues even after a forbidden one, and refuses a delay to the forbidden one', async () => {
  const owner = await start({ theirs: {}, orders: {} });
  await owner.rabbit.send('orders', 1, { delay: '1h' });
  await owner.close();
  await owner.broker.deleteQueue(unique('orders'));

  const login = { username: 'narrow', password: 'narrow' };
  const { rabbit, broker } = await start({ theirs: { declare: false }, orders: {} }, login);
  const headers = { 'x-warren-delay-target': `queue.${unique('orders')}` };
  await broker.publish(ladder('deliver'), '', 'bound again', { headers });

  expect((await broker.take(unique('orders'))).json).toBe('bound again');
  expect(await failureOf(rabbit.send('theirs', 1, { delay: 1 }))).toMatchObject({ code: 'REFUSED' });
});

it('lets a user who can publish to the delay ladder reach every queue bound to it, but none under another prefix', async () => {
  const shared = await start({ theirs: {} });
  await shared.rabbit.send('theirs', 1, { delay: '1000s' });
  const apart = await startApp({
    config: { connection: { url: node.url }, prefix: unique('apart'), queues: { guarded: {} } },
  });
  await apart.rabbit.send('guarded', 1, { delay: '1000s' });
  const narrow = await observe(node.url.replace('//', '//narrow:narrow@'));

  for (const queue of ['theirs', 'guarded']) {
    const headers = { 'x-warren-delay-target': `queue.${unique(queue)}` };
    await narrow.publish(ladder('out'), '', `for ${queue}`, { headers });
  }

  expect((await shared.broker.take(unique('theirs'))).json).toBe('for theirs');
  expect((await shared.broker.take(ladder('orphans'))).json).toBe('for guarded');
  await expect(narrow.send(unique('theirs'), 'directly')).rejects.toThrow();
});
