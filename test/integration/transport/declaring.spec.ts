import { expect, it } from 'vitest';
import { unique } from '../../support/index.js';
import { never, onBothBrokers, outcomeOf } from './both-brokers.js';

onBothBrokers('declaring', (setStage) => {
  it.each([
    [
      'messageTtl (x-message-ttl) is 1s on the broker, and 2s',
      { queues: { q: { messageTtl: 1000 } } },
      { queues: { q: { messageTtl: 2000 } } },
    ],
    [
      'maxLength (x-max-length) is 1 on the broker, and not set',
      { queues: { q: { maxLength: 1 } } },
      { queues: { q: {} } },
    ],
    [
      'type (x-queue-type) is "classic" on the broker, and "quorum"',
      { queues: { q: {} } },
      { queues: { q: { type: 'quorum', deadLetter: false } } },
    ],
    [
      'autoDelete (auto_delete) is false on the broker, and true',
      { queues: { q: {} } },
      { queues: { q: { autoDelete: true } } },
    ],
    [
      'type is "topic" on the broker, and "direct"',
      { exchanges: { x: { type: 'topic' } } },
      { exchanges: { x: { type: 'direct' } } },
    ],
    [
      'internal is false on the broker, and true',
      { exchanges: { x: {} } },
      { exchanges: { x: { internal: true } } },
    ],
  ] as const)('fails the start of an app if %s in its configuration', async (difference, first, second) => {
    const stage = await setStage();
    await stage.connect(first);

    await expect(stage.connect(second)).rejects.toMatchObject({
      code: 'TOPOLOGY_MISMATCH',
      message: expect.stringContaining(`it exists with other settings: ${difference} in the configuration.`),
    });
  });

  it('explains a difference in the arguments that a quorum queue has by default', async () => {
    const stage = await setStage();
    await stage.connect({ queues: { q: { type: 'quorum', deadLetter: false } } });

    await expect(stage.connect({ queues: { q: { type: 'quorum' } } })).rejects.toThrow(
      /is not set on the broker.* dead-letters to its parking queue unless deadLetter is set, or is false/,
    );
  });

  it.each([
    ['classic', { 'x-queue-mode': 'idle' }],
    ['classic', { 'x-queue-version': 7 }],
    ['quorum', { 'x-quorum-initial-group-size': 'three' }],
  ] as const)('refuses a %s queue with %j', async (type, args) => {
    const stage = await setStage();

    await expect(stage.connect({ queues: { q: { type, arguments: args } } })).rejects.toMatchObject({
      code: 'TOPOLOGY_MISMATCH',
      message: expect.stringContaining(Object.keys(args)[0]!),
    });
  });

  it('only looks for what has declare: false', async () => {
    const stage = await setStage();
    const borrower = { queues: { q: { declare: false } } };
    await expect(stage.connect(borrower)).rejects.toMatchObject({ code: 'TOPOLOGY_MISMATCH' });

    await stage.connect({ queues: { q: { maxLength: 5 } } });
    expect(await (await stage.connect(borrower)).send('q', [1])).toEqual(['confirmed']);
  });

  it('keeps an exclusive queue to its connection, and deletes it with that', async () => {
    const stage = await setStage();
    const config = { queues: { mine: { exclusive: true } } };
    const owner = await stage.connect(config);
    const other = await stage.connect({});

    await expect(stage.connect(config)).rejects.toThrow('RESOURCE_LOCKED');
    await expect(other.consume('mine')).rejects.toThrow('RESOURCE_LOCKED');
    expect(await other.send('mine', [1])).toEqual(['confirmed']);
    await owner.runtime.close();
    await stage.until(async () => expect(await other.send('mine', [2])).toEqual(['UNROUTABLE']));
  });

  it('deletes an autoDelete queue with its last consumer, and an autoDelete exchange with its last binding', async () => {
    const stage = await setStage();
    const app = await stage.connect({
      exchanges: { x: { type: 'fanout', autoDelete: true } },
      queues: { q: { autoDelete: true, bindings: [{ exchange: 'x' }] } },
    });
    const [first, second] = [await app.consume('q'), await app.consume('q')];
    await first.close();
    expect(await app.counts('q')).toEqual({ messages: 0, consumers: 1 });

    await second.close();
    const look = [{ kind: 'check', target: { kind: 'exchange', name: unique('x') } }] as const;
    await stage.until(() => expect(app.runtime.transport.declare(look, never)).rejects.toThrow('NOT_FOUND'));
    expect(await outcomeOf(app.counts('q'))).toBe('REFUSED');
  });

  it('deletes an unused queue when it expires, though messages keep coming', async () => {
    const stage = await setStage();
    const app = await stage.connect({});
    const startedAt = stage.now();
    await app.runtime.declare({ config: { queues: { q: { name: unique('q'), expires: 300 } } } });

    await stage.until(async () => expect(await app.send('q', [1])).toEqual(['UNROUTABLE']));
    expect(stage.now() - startedAt).toBeGreaterThanOrEqual(300);
  });
});
