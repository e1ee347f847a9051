import type { QueueConfig, RabbitConfig } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { failureOf } from '../../support/failure.js';
import { declared, observe, startApp, unique } from '../../support/index.js';

describe('a queue', () => {
  const atLeastOnce = { 'x-dead-letter-strategy': 'at-least-once', 'x-overflow': 'reject-publish' };
  const cases = (): Record<string, [QueueConfig, Record<string, unknown>]> => ({
    plain: [{}, { 'x-queue-type': 'classic' }],
    classic: [
      {
        messageTtl: '30d',
        expires: '1h',
        maxLength: 5,
        maxLengthBytes: '1KiB',
        overflow: 'reject-publish-dlx',
        maxPriority: 3,
        singleActiveConsumer: true,
        deadLetter: { exchange: 'dead', routingKey: 'key' },
      },
      {
        'x-queue-type': 'classic',
        'x-message-ttl': 2_592_000_000,
        'x-expires': 3_600_000,
        'x-max-length': 5,
        'x-max-length-bytes': 1024,
        'x-overflow': 'reject-publish-dlx',
        'x-max-priority': 3,
        'x-single-active-consumer': true,
        'x-dead-letter-exchange': unique('dead'),
        'x-dead-letter-routing-key': 'key',
      },
    ],
    parks: [
      { type: 'quorum', deliveryLimit: 3 },
      {
        'x-queue-type': 'quorum',
        'x-delivery-limit': 3,
        'x-dead-letter-exchange': '',
        'x-dead-letter-routing-key': unique('parks.dlq'),
        ...atLeastOnce,
      },
    ],
    bare: [{ type: 'quorum', deadLetter: false }, { 'x-queue-type': 'quorum' }],
    safe: [
      { type: 'quorum', deadLetter: { exchange: 'dead', strategy: 'at-least-once' } },
      { 'x-queue-type': 'quorum', 'x-dead-letter-exchange': unique('dead'), ...atLeastOnce },
    ],
    log: [
      { type: 'stream', maxAge: '7D', maxLengthBytes: '1GiB' },
      { 'x-queue-type': 'stream', 'x-max-age': '7D', 'x-max-length-bytes': 2 ** 30 },
    ],
  });

  it('gets exactly its configured arguments, so another service can declare it too', async () => {
    const entries = Object.entries(cases());
    const queues = Object.fromEntries(entries.map(([key, [config]]) => [key, config]));
    await startApp({ config: { exchanges: { dead: {} }, queues } });
    const channel = await (await observe()).channel();

    expect(declared().queues.toSorted()).toEqual(
      [...Object.keys(queues), 'parks.dlq'].map(unique).toSorted(),
    );
    for (const [key, [, args]] of entries) {
      await expect(channel.assertQueue(unique(key), { arguments: args })).resolves.toBeDefined();
    }
  });

  it('of type quorum dead-letters to its parking queue what the broker would drop', async () => {
    const { rabbit } = await startApp({ config: { queues: { jobs: { type: 'quorum', messageTtl: 1 } } } });

    await rabbit.send('jobs', 'expired');

    expect((await (await observe()).take(unique('jobs.dlq'))).json).toBe('expired');
  });

  it('of type quorum refuses the new message at its length limit, or with drop-head parks the oldest', async () => {
    const full = { type: 'quorum', maxLength: 1 } as const;
    const { rabbit } = await startApp({
      config: { queues: { refusing: full, dropping: { ...full, overflow: 'drop-head' } } },
    });
    // A quorum queue tells its publishers that it is full a few messages late.
    const fill = async (queue: string) => {
      for (let number = 0; number < 10; number++) await rabbit.send(queue, number);
    };

    await expect(fill('refusing')).rejects.toMatchObject({ code: 'REFUSED' });
    await fill('dropping');

    expect((await (await observe()).take(unique('dropping.dlq'))).json).toBe(0);
  });
});

describe('TOPOLOGY_MISMATCH', () => {
  it.each<[string, RabbitConfig, RegExp]>([
    [
      'another value',
      { queues: { old: { messageTtl: '2m' } } },
      /queue ".*\.old".*messageTtl \(x-message-ttl\) is 1m on the broker, and 2m in the configuration/,
    ],
    [
      'a missing argument',
      { queues: { old: {} } },
      /messageTtl \(x-message-ttl\) is 1m on the broker, and not set in/,
    ],
    [
      'another queue type',
      { queues: { old: { type: 'quorum', messageTtl: '1m', deadLetter: false } } },
      /type \(x-queue-type\) is "classic" on the broker, and "quorum" in/,
    ],
    [
      'another exchange type',
      { exchanges: { old: { type: 'direct' } } },
      /exchange ".*\.old".*type is "fanout" on the broker, and "direct" in/,
    ],
  ])('names %s and the way out, and deletes nothing', async (_, config, difference) => {
    const broker = await observe();
    const channel = await broker.channel();
    await channel.assertQueue(unique('old'), { messageTtl: 60_000 });
    await channel.assertExchange(unique('old'), 'fanout');
    await channel.bindQueue(unique('old'), unique('old'), '');
    await broker.send(unique('old'), 'before');

    const { code, message } = await failureOf(startApp({ config }));

    expect(code).toBe('TOPOLOGY_MISMATCH');
    expect(message).toMatch(difference);
    expect(message).toMatch(/Nothing was deleted\. Make the configuration match/);
    await broker.publish(unique('old'), '', 'after');
    expect(await broker.count(unique('old'))).toBe(2);
  });

  it('is avoided with declare: false, which accepts any arguments but not a missing queue', async () => {
    const config = { queues: { theirs: { declare: false } } };
    expect(await failureOf(startApp({ config }))).toMatchObject({
      code: 'TOPOLOGY_MISMATCH',
      message: expect.stringMatching(/Cannot find queue ".*theirs".*Create it first/),
    });

    const broker = await observe();
    await (await broker.channel()).assertQueue(unique('theirs'), { maxLength: 9 });
    await (await startApp({ config })).rabbit.send('theirs', 1);

    expect(await broker.count(unique('theirs'))).toBe(1);
  });
});
