import { describe, expect, it } from 'vitest';
import { startProxy } from '../../support/index.js';
import {
  bind,
  declareExchange,
  declareQueue,
  deleteExchange,
  deleteQueue,
  own,
  publish,
  unbind,
} from './method-frames.js';
import { keepPublishing, migrate, oldQueue } from './queue-to-migrate.js';
import { upTo } from '../../support/test-vhost.js';

const BACKLOG = 400;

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
