import { describe, expect, it } from 'vitest';
import { startProxy } from '../../support/index.js';
import { keepPublishing, migrate, oldQueue } from './queue-to-migrate.js';
import { upTo } from '../../support/test-vhost.js';

const BACKLOG = 400;
const own = (part: string) => `orders.warren-migrate.${part}`;

/** Builds the start of an AMQP method frame: class id, method id, a reserved field, and then the given names. */
function frame(classId: number, method: number, ...names: string[]) {
  const texts = names.flatMap((name) => [name.length, ...Buffer.from(name)]);
  return Buffer.of(0, classId, 0, method, 0, 0, ...texts);
}

const DURABLE = Buffer.of(2);
const declareQueue = (name: string) => Buffer.concat([frame(50, 10, name), DURABLE]);
const bind = (...names: string[]) => frame(50, 20, ...names);
const unbind = (...names: string[]) => frame(50, 50, ...names);
const deleteQueue = (name: string) => frame(50, 40, name);
const declareExchange = (name: string) => frame(40, 10, name, 'fanout');
const deleteExchange = (name: string) => frame(40, 20, name);
const publish = (exchange: string) => frame(60, 40, exchange);

const STEPS = {
  'tries the new settings': declareQueue(own('trial')),
  'declares the holding queue': declareQueue(own('held')),
  'declares the exchange to the holding queue': declareExchange(own('out')),
  'moves messages out': publish(own('out')),
  'binds the holding queue': bind(own('held'), 'events'),
  'unbinds the old queue': unbind('orders', 'events'),
  'deletes the old queue': deleteQueue('orders'),
  'deletes the exchange to the holding queue': deleteExchange(own('out')),
  'declares the new queue': declareQueue('orders'),
  'declares the exchange to the new queue': declareExchange(own('back')),
  'moves messages back': publish(own('back')),
  'binds the new queue': bind('orders', 'events'),
  'unbinds the holding queue': unbind(own('held'), 'events'),
  'deletes the holding queue': deleteQueue(own('held')),
};

describe('warren migrate, from classic to quorum while a publisher keeps publishing,', () => {
  it.each(Object.entries(STEPS))('loses nothing when it is killed as it %s', async (_, step) => {
    const here = await oldQueue({ type: 'quorum' });
    const { broker, warren } = here;
    await (await broker.channel()).bindQueue('orders', 'events', 'unlisted');
    await here.fill('orders', BACKLOG);
    const stop = keepPublishing(here, BACKLOG, 'events', 'order.placed', 'unlisted');
    const proxy = await startProxy(here.url);

    const first = here.startWarren([...migrate, '--url', proxy.url]);
    proxy.when('toBroker', step, () => first.child.kill('SIGKILL'));
    expect(await first.ended).toMatchObject({ code: null });
    await expect.poll(() => broker.queueExists(own('lock'))).toBe(false);
    expect(await warren(...migrate)).toMatchObject({ code: 0 });
    const published = await stop();

    const { queues, exchanges, bindings } = await here.definitions();
    expect(Object.fromEntries(queues.map((q: any) => [q.name, q.arguments['x-queue-type']]))).toEqual({
      orders: 'quorum',
      'orders.dlq': 'quorum',
    });
    expect(exchanges).toMatchObject([{ name: 'events' }]);
    expect(bindings.map((b: any) => b.routing_key).toSorted()).toEqual(['order.*', 'unlisted']);
    const numbers = [...new Set(await here.drain('orders'))];
    expect(numbers.slice(0, BACKLOG)).toEqual(upTo(BACKLOG));
    expect(numbers.toSorted((a, b) => a - b)).toEqual(upTo(published));
  });
});
