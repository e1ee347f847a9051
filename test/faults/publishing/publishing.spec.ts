import { describe, expect, it } from 'vitest';
import { observe, unique } from '../../support/index.js';
import { behindProxy, distinct, failureOf, numbers, outcomeOf, watchApp } from '../../support/watch-app.js';

const shop = {
  exchanges: { shop: {} },
  queues: { jobs: { bindings: [{ exchange: 'shop', routingKey: 'job' }] } },
};

describe('one bad publish among good ones', () => {
  it('fails exactly those that no queue matches, in a burst where all share one id', async () => {
    const { rabbit } = await watchApp(shop);
    const keys = numbers(3000).map((index) => (index % 3 === 1 ? 'nobody' : 'job'));

    const outcomes = keys.map((key, index) =>
      outcomeOf(rabbit.publish('shop', key, index, { messageId: 'one' })),
    );

    expect(await Promise.all(outcomes)).toEqual(
      keys.map((key) => (key === 'job' ? 'confirmed' : 'UNROUTABLE')),
    );
    expect(await (await observe()).count(unique('jobs'))).toBe(2000);
  });

  it('fails an unroutable message even if encoding or the caller changes it after the call', async () => {
    const { rabbit, proxy } = await behindProxy(shop);
    const halfAnEmoji = '📦'.slice(0, 1);
    expect(await outcomeOf(rabbit.publish('shop', halfAnEmoji, 1))).toBe('UNROUTABLE');
    expect(await outcomeOf(rabbit.publish('shop', 'nobody', 1, { messageId: halfAnEmoji }))).toBe(
      'UNROUTABLE',
    );

    const reused = Buffer.from('first');
    proxy.stall('toClient');
    const outcome = outcomeOf(rabbit.publish('shop', 'nobody', reused));
    void outcomeOf(rabbit.publish('shop', 'job', 'behind it'));
    await (await observe()).take(unique('jobs'));
    reused.write('later');
    proxy.heal();

    expect(await outcome).toBe('UNROUTABLE');
  });

  it('fails only the publish to a missing exchange, and sends the others once', async () => {
    const { rabbit, eventsOf } = await watchApp(shop);
    const sends = numbers(101).map((index) =>
      rabbit.publish(index === 50 ? unique('typo') : 'shop', 'job', index),
    );

    expect(await failureOf(sends[50]!)).toMatchObject({
      code: 'REFUSED',
      message: expect.stringContaining('no exchange'),
    });
    await Promise.all(sends.toSpliced(50, 1));
    expect(await (await observe()).count(unique('jobs'))).toBe(100);
    expect(eventsOf('connection.down')).toEqual([]);
  });

  it('fails only those for an exchange that was deleted while in use', async () => {
    const { rabbit, collect, eventsOf } = await watchApp({ ...shop, exchanges: { shop: {}, old: {} } });
    const handled = await collect('jobs');
    await rabbit.publish('old', '', 0, { mandatory: false });
    await (await observe()).deleteExchange(unique('old'));
    const isBad = (index: number) => index % 100 === 50;

    const outcomes = numbers(300).map((index) =>
      outcomeOf(rabbit.publish(isBad(index) ? 'old' : 'shop', 'job', index)),
    );

    expect(await Promise.all(outcomes)).toEqual(
      numbers(300).map((index) => (isBad(index) ? 'REFUSED' : 'confirmed')),
    );
    await expect.poll(() => distinct(handled)).toEqual(numbers(300).filter((index) => !isBad(index)));
    expect(eventsOf('connection.down')).toEqual([]);
  });

  it('fails only the publish that the broker refuses for a reason that cannot be checked in advance', async () => {
    const { rabbit } = await watchApp(shop, {
      middleware: {
        publish: [
          (message, next) => {
            // The broker closes a channel that names this address without consuming from it.
            if (message.properties.type === 'bad') message.properties.replyTo = 'amq.rabbitmq.reply-to';
            return next();
          },
        ],
      },
    });
    const types = numbers(21).map((index) => (index === 10 ? 'bad' : 'good'));

    const outcomes = types.map((type) => outcomeOf(rabbit.publish('shop', 'job', 1, { type })));

    expect(await Promise.all(outcomes)).toEqual(
      types.map((type) => (type === 'bad' ? 'REFUSED' : 'confirmed')),
    );
  });
});

describe('a broker that is down or silent', () => {
  it('rejects with NOT_SENT at the deadline, and never sends that message afterwards', async () => {
    const { rabbit, proxy, becomes, collect } = await behindProxy(shop);
    const handled = await collect<string>('jobs');
    proxy.refuse();
    proxy.cut();
    await becomes('down');

    const calls = [
      rabbit.send('jobs', 'plain', { timeout: 200 }),
      rabbit.send('jobs', 'delayed', { timeout: 200, delay: 1 }),
      rabbit.request('', 'jobs', 'request', { timeout: 200 }),
    ];
    for (const error of await Promise.all(calls.map(failureOf)))
      expect(error).toMatchObject({ code: 'NOT_SENT', message: expect.stringContaining('no connection') });

    const patient = [rabbit.send('jobs', 'patient'), rabbit.send('jobs', 'last', { delay: 1 })];
    proxy.heal();
    await Promise.all(patient);
    await expect.poll(() => handled).toEqual(['patient', 'last']);
  });

  it('rejects written messages with UNCONFIRMED, and matches later confirms to the right messages', async () => {
    const { rabbit, proxy } = await behindProxy(shop);
    await rabbit.publish('shop', 'job', 0);
    proxy.stall();

    const early = ['job', 'nobody'].map((key) => outcomeOf(rabbit.publish('shop', key, 1, { timeout: 200 })));
    const late = ['job', 'nobody', 'job'].map((key) => outcomeOf(rabbit.publish('shop', key, 2)));

    expect(await Promise.all(early)).toEqual(['UNCONFIRMED', 'UNCONFIRMED']);
    proxy.heal();
    expect(await Promise.all(late)).toEqual(['confirmed', 'UNROUTABLE', 'confirmed']);
  });

  it.each(['toBroker', 'toClient'] as const)(
    'resends in order, with the same ids, when bytes are lost in the direction %s',
    async (direction) => {
      const { rabbit, proxy } = await behindProxy(shop);
      const broker = await observe();
      await rabbit.send('jobs', 'first');
      await broker.take(unique('jobs'));
      proxy.swallow(direction);

      const sends = numbers(20).map((index) => rabbit.send('jobs', index));
      await expect.poll(() => proxy.swallowed(direction)).toBeGreaterThan(0);
      proxy.cut();
      proxy.heal();

      const ids = (await Promise.all(sends)).map(({ messageId }) => messageId);
      const arrived = await broker.takeMany(unique('jobs'), await broker.count(unique('jobs')));
      expect(distinct(arrived.map(({ properties }) => properties.messageId))).toEqual(ids);
    },
  );

  it('never sends a transaction twice', async () => {
    const { rabbit, proxy, becomes } = await behindProxy(shop);
    const broker = await observe();
    // The broker's replies are discarded from the moment that the messages reach the proxy.
    proxy.when('toBroker', 'the payload', () => proxy.swallow('toClient'));

    const outcome = outcomeOf(rabbit.transaction((tx) => tx.publish('shop', 'job', 'the payload')));
    await expect.poll(() => broker.count(unique('jobs'))).toBe(1);
    proxy.cut();
    proxy.heal();

    expect(await outcome).toBe('UNCONFIRMED');
    await becomes('up');
    await rabbit.transaction((tx) => tx.publish('shop', 'job', 'another'));
    expect(await broker.count(unique('jobs'))).toBe(2);
  });
});
