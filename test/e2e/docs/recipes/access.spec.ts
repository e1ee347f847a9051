import type { Type } from '@nestjs/common';
import { RabbitAdmin, type RabbitConfig, RabbitConsumers, RabbitModule, RpcHandler } from 'nestjs-warren';
import { describe, expect, it, vi } from 'vitest';
import { warrenScript } from '../../../support/cli-workspace.js';
import { ownBroker } from '../../../support/own-broker.js';
import { failureOf } from '../../../support/failure.js';
import { bootApp, observe, testPrefix, unique } from '../../../support/index.js';
import { repositoryRoot, succeed } from '../../../support/processes.js';
import { Recipe, recipesOf, setVariable } from './run-recipe.js';

// Each call of rabbitmqctl starts an Erlang VM.
vi.setConfig({ testTimeout: 180_000 });

const node = ownBroker(() => ({ management: true }));
const recipe = recipesOf('access');
const PASSWORD = 'a secret';

/** Runs the recipe's commands against this file's broker. */
async function runCommands(from: Recipe) {
  const variables = { '"$ADMIN_URL"': node().url, '"$ORDERS_PASSWORD"': PASSWORD };
  for (const line of from.block('sh').trim().split('\n')) {
    const [program, ...args] = line.split(' ').map((word) => variables[word] ?? word.replaceAll("'", ''));
    if (program === 'rabbitmqctl') {
      await node().ctl(...args);
    } else {
      expect(program).toBe('warren');
      const warren = [process.execPath, warrenScript];
      await succeed([...warren, ...args, '--file', await from.file()], repositoryRoot);
    }
  }
}

async function put(path: string, body: object) {
  const response = await fetch(`${node().managementUrl}/api/${path}`, {
    method: 'PUT',
    headers: { authorization: `Basic ${btoa('guest:guest')}`, 'content-type': 'application/json' },
    body: JSON.stringify(body),
  });
  expect(response.status).toBe(201);
}

/** Creates a user with these permissions, and returns its name. */
async function addUser({ configure = '', write = '', read = '' }) {
  const username = `user-${crypto.randomUUID()}`;
  await put(`users/${username}`, { password: PASSWORD, tags: '' });
  await put(`permissions/%2F/${username}`, {
    configure: `^(${configure})$`,
    write: `^(${write})$`,
    read: `^(${read})$`,
  });
  return username;
}

recipe('Virtual hosts', 'the same queue in two vhosts is two queues', async (mail) => {
  await runCommands(mail);
  setVariable('RABBITMQ_URL', node().url);
  const startIn = async (vhost: string) => {
    setVariable('RABBITMQ_VHOST', vhost);
    const { provider, printed } = mail.load();
    const config = { queues: { mail: { name: unique('mail') } } };
    const imports = [RabbitModule.forRoot({ file: await mail.file(), config })];
    return { printed, rabbit: (await bootApp({ imports, providers: [provider] })).rabbit };
  };
  const [production, staging] = [await startIn(''), await startIn('staging')];

  for (const subject of ['a', 'b']) await staging.rabbit.send('mail', subject);
  await production.rabbit.send('mail', 'c');

  await expect.poll(() => [production.printed, staging.printed]).toEqual([['c'], ['a', 'b']]);
  expect(await failureOf(startIn('absent'))).toMatchObject({ code: 'ACCESS_REFUSED' });
});

describe('under declare: false', () => {
  const NARROW = 'A user with narrow permissions';
  const orders = Recipe.at('access', NARROW);
  let provided: Promise<void> | undefined;

  /** Runs the commands once, and leaves the queues empty. */
  async function provide() {
    await (provided ??= runCommands(orders));
    const broker = await observe(node().url);
    for (const queue of ['orders', 'orders.dlq']) await (await broker.channel()).purgeQueue(queue);
    return broker;
  }

  /**
   * Starts the recipe's app with the recipe's own names, because the permissions refer to them. Its handler always
   * fails.
   */
  async function start(config?: RabbitConfig) {
    const broker = await provide();
    setVariable('RABBITMQ_URL', node().url);
    setVariable('ORDERS_PASSWORD', PASSWORD);
    const fulfil = vi.fn(() => Promise.reject(new Error('Out of stock')));
    const { provider } = orders.load({ fulfil });
    const { app, rabbit, logs } = await bootApp({
      imports: [RabbitModule.forRoot({ file: await orders.file(), config })],
      providers: [provider],
    });
    return { service: app.get(provider), admin: app.get(RabbitAdmin), app, rabbit, logs, broker, fulfil };
  }

  /** Starts the app as a new user with the minimal permissions from the recipe's table, modified by `changes`. */
  async function startWith(changes: object, config?: RabbitConfig) {
    const least = { write: 'events|amq.default|warren.delay.v1.level.*', read: 'orders' };
    return start({ ...config, connection: { username: await addUser({ ...least, ...changes }) } });
  }

  recipe(NARROW, 'it publishes, retries, parks and replays, and changes nothing', async () => {
    const { service, admin, rabbit, broker, fulfil } = await start();

    await service.place('o-1');

    await expect.poll(() => broker.count('orders.dlq')).toBe(1);
    expect(fulfil).toHaveBeenCalledTimes(2);
    expect(await admin.deadLetters('orders').replay()).toBe(1);
    await expect.poll(() => fulfil).toHaveBeenCalledTimes(4);
    expect(await failureOf(rabbit.publish('amq.topic', 'key', 1))).toMatchObject({ code: 'REFUSED' });
    const declaring = admin.declare({ queues: { mine: { name: unique('mine'), exclusive: true } } });
    expect(await failureOf(declaring)).toMatchObject({ code: 'ACCESS_REFUSED' });
  });

  it('retries and parks with the least permissions, and cannot list what it parked', async () => {
    const { service, admin, broker, fulfil } = await startWith({});

    await service.place('o-1');

    await expect.poll(() => broker.count('orders.dlq')).toBe(1);
    expect(fulfil).toHaveBeenCalledTimes(2);
    expect(await failureOf(admin.deadLetters('orders').list())).toMatchObject({ code: 'ACCESS_REFUSED' });
  });

  it('needs write on the exchange alone for a request, and on amq.default for its reply', async () => {
    class Stock {
      @RpcHandler('orders')
      check(order: string) {
        return `${order} is in stock`;
      }
    }
    await provide();
    const boot = async (write: string, read: string, providers: Type[]) => {
      const connection = { url: node().url, username: await addUser({ write, read }), password: PASSWORD };
      const config = { connection, declare: false, queues: providers.length > 0 ? { orders: {} } : {} };
      return bootApp({ imports: [RabbitModule.forRoot({ config })], providers });
    };
    await boot('amq.default', 'orders', [Stock]);
    const { rabbit } = await boot('events', '', []);

    expect(await rabbit.request('events', 'order.check', 'o-1')).toBe('o-1 is in stock');
  });

  it('does not start without read on the queue', async () => {
    expect(await failureOf(startWith({ read: '' }))).toMatchObject({ code: 'ACCESS_REFUSED' });
  });

  it('retries in place without write on the ladder', async () => {
    const { logs, broker, fulfil } = await startWith({ write: 'amq.default' });

    await broker.send('orders', 'o-2');

    await expect.poll(() => fulfil).toHaveBeenCalledTimes(2);
    expect(logs.join('\n')).toMatch(/runs in place.*ACCESS_REFUSED/);
  });

  it('holds a message that it cannot park without write on amq.default', async () => {
    const { service, app, logs, broker, fulfil } = await startWith({ write: 'warren.delay.v1.level.*' });
    expect(await failureOf(service.place('o-1'))).toMatchObject({ code: 'REFUSED' });

    await broker.send('orders', 'o-2');

    await expect.poll(() => logs.join('\n')).toMatch(/is held.*ACCESS_REFUSED/);
    expect(fulfil).toHaveBeenCalledTimes(2);
    await app.get(RabbitConsumers).drain();
    await expect.poll(() => broker.count('orders')).toBe(1);
  });

  it('needs all three permissions on a perInstance queue, and read on its exchange', async () => {
    const own = `${testPrefix()}.*`;
    const bindings = [{ exchange: 'events', routingKey: 'reset' }];
    const config = { queues: { cache: { name: unique('cache'), perInstance: true, bindings } } };
    const all = { configure: own, write: `events|${own}`, read: `orders|events|${own}` };
    const listen = async (changes: object) => {
      const { app, rabbit } = await startWith({ ...all, ...changes }, config);
      const heard = vi.fn();
      await app.get(RabbitConsumers).subscribe('cache', heard);
      return { rabbit, heard };
    };

    const { rabbit, heard } = await listen({});
    await rabbit.publish('events', 'reset', 1);
    await expect.poll(() => heard).toHaveBeenCalledOnce();

    for (const less of [
      { configure: '' },
      { write: '' },
      { read: 'orders|events' },
      { read: `orders|${own}` },
    ]) {
      expect(await failureOf(listen(less))).toMatchObject({ code: 'ACCESS_REFUSED' });
    }
  });
});
