import { hostname } from 'node:os';
import { expect, it } from 'vitest';
import { testPrefix, unique } from '../../support/index.js';
import { type Client, onBothBrokers } from '../transport/both-brokers.js';

const config = { control: true, queues: { orders: { breaker: { failures: 5, within: '1m', pause: '1m' } } } };

const stateOf = (app: Client) => app.runtime.consumers.status()[0]!.state;
const outcomes = ({ answers }: { answers: { outcome: string }[] }) =>
  answers.map(({ outcome }) => outcome).toSorted();

function publishRaw({ runtime }: Client, body: string, replyTo?: string) {
  const address = { exchange: `${testPrefix()}.control`, routingKey: '', mandatory: true };
  const message = {
    ...address,
    content: Buffer.from(body),
    properties: { headers: {}, replyTo, correlationId: 'id' },
  };
  return runtime.transport.publish({ message, bytes: 1 }, { timeout: 10_000 });
}

onBothBrokers('control: true', (setStage) => {
  it('reports, pauses and resumes every instance, also after a reconnect', async () => {
    const stage = await setStage();
    const { control } = (await stage.connect({ queues: { orders: {} } })).runtime;
    expect(await control.status()).toEqual({ answers: [], expected: 0 });

    const apps = [await stage.connect(config), await stage.connect(config)];
    const publisher = await stage.connect(config);
    const handled: string[] = [];
    for (const app of apps) await app.handle('orders', (order) => handled.push(order));

    const { answers, expected } = await control.status();
    expect(expected).toBe(3);
    expect(answers.map(({ host, pid }) => [host, pid])).toEqual(Array(3).fill([hostname(), process.pid]));
    const consumer = { name: unique('orders'), state: 'running', handlers: ['handler'], breaker: 'closed' };
    expect(answers.flatMap(({ consumers }) => consumers)).toMatchObject([consumer, consumer]);

    expect(outcomes(await control.pause('orders'))).toEqual(['done', 'done', 'no-handler']);
    await publisher.send('orders', ['waits']);
    await publisher.holds('orders', 1);

    stage.dropConnections();
    await stage.until(() => expect(publisher.events).toContain('connection.down'));
    await stage.until(async () => expect(await control.countInstances()).toBe(3));
    expect([apps.map(stateOf), handled]).toEqual([['paused', 'paused'], []]);
    expect(outcomes(await control.resume(unique('orders')))).toEqual(['done', 'done', 'no-handler']);
    await stage.until(() => expect(handled).toEqual(['waits']));

    await publisher.runtime.close();
    await stage.until(async () => expect(await control.countInstances()).toBe(2));
  });

  it('ignores an unknown or malformed message, and never answers into a queue', async () => {
    const stage = await setStage();
    const app = await stage.connect({ ...config, queues: { orders: {}, other: {} } });
    await app.handle('orders', () => {});
    const pause = { command: 'pause', queue: unique('orders') };
    const bodies = [
      '',
      '{',
      'null',
      '"pause"',
      '\u0000\ufffd',
      JSON.stringify(pause) + ' '.repeat(70_000),
      ...[[pause], { command: 'pause' }, { ...pause, command: 'purge' }, { ...pause, for: '5m' }].map(
        (each) => JSON.stringify(each),
      ),
    ];
    for (const body of bodies) await publishRaw(app, body);
    await publishRaw(app, '{"command":"status"}', unique('other'));

    await stage.until(() => expect(app.events.filter((type) => type === 'broker.warning')).toHaveLength(10));
    expect((await app.runtime.control.status()).answers[0]!.consumers[0]!.state).toBe('running');
    expect((await app.counts('other')).messages).toBe(0);
  });

  it('says why an instance cannot pause, and counts one that does not answer', async () => {
    const stage = await setStage();
    const app = await stage.connect({
      control: true,
      queues: { news: { perInstance: true, autoDelete: true } },
    });
    await app.handle('news', () => {});
    await app.consume('control.instances');

    const asked = app.runtime.control.pause('news', { timeout: 1000 });
    let report: unknown;
    void asked.then((result) => (report = result));
    const answer = { outcome: 'failed', reason: expect.stringContaining('autoDelete') };
    await stage.until(() => expect(report).toMatchObject({ expected: 2, answers: [answer] }));
  });
});
