import { setTimeout as sleep } from 'node:timers/promises';
import { RabbitAdmin, Subscribe } from 'nestjs-warren';
import { describe, expect, it, vi } from 'vitest';
import { CanaryMonitor } from '../../../src/delays/canary-monitor.js';
import { deferred } from '../../../src/util/async.js';
import { systemClock } from '../../../src/util/clock.js';
import { ladder } from '../../support/delay-ladder.js';
import { behindProxy, failureOf, numbers, watchApp } from '../../support/watch-app.js';
import { observe, startProxy, unique } from '../../support/index.js';
import { type Rule, startFrameProxy } from '../../support/frame-proxy.js';
import { closeFrame, CONNECTION_OPEN_OK, method, methodFrame, shortString } from '../../support/frames.js';

const QUEUE_DECLARE = method(50, 10);

const reasonsOf = (events: object[]): string[] => events.map((event) => Reflect.get(event, 'reason'));

/** Replaces text in `connection.start` with other text of the same length. */
const introducedAs =
  (from: RegExp, to: (found: string) => string): Rule =>
  (frame) =>
    frame.is(method(10, 10))
      ? Buffer.from(frame.bytes.toString('latin1').replace(from, to), 'latin1')
      : undefined;

/** Like `introducedAs`, for a product name that may be shorter than the original. */
const product =
  (name: string): Rule =>
  (frame) => {
    if (!frame.is(method(10, 10))) return undefined;
    const field = (text: string) => `productS\0\0\0${String.fromCodePoint(text.length)}${text}`;
    const text = frame.bytes.subarray(11, -1).toString('latin1').replace(field('RabbitMQ'), field(name));
    const fields = Buffer.from(text, 'latin1');
    fields.writeUInt32BE(fields.readUInt32BE(2) + name.length - 'RabbitMQ'.length, 2);
    return methodFrame(0, method(10, 10), fields);
  };

describe('the end of the handshake', () => {
  it.each([
    ['an error', closeFrame(0, 541, 'INTERNAL_ERROR'), 'INTERNAL_ERROR'],
    ['a frame that does not belong there', methodFrame(0, method(10, 51)), 'Unexpected frame'],
    ['a broken frame', Buffer.from([1, 0, 0, 0, 0, 0, 0, 0]), 'Invalid frame'],
  ])('counts as a failed connection attempt when %s arrives with it', async (_, extra, reason) => {
    const proxy = await startProxy();
    proxy.when('toClient', CONNECTION_OPEN_OK, () => extra);

    const { rabbit, eventsOf } = await watchApp({ queues: { jobs: {} }, connection: { url: proxy.url } });

    await rabbit.send('jobs', 1);
    expect(reasonsOf(eventsOf('connection.down'))).toEqual([expect.stringContaining(reason)]);
  });
});

describe('a slow broker', () => {
  const queuesOf = (stem: string) =>
    Object.fromEntries(numbers(25).map((index) => [stem + index, { name: unique(stem + index) }]));

  it('may take longer than connectTimeout to declare and start consumers, while it makes progress', async () => {
    const proxy = await startFrameProxy();
    proxy.rules.toBroker = (frame) => (frame.is(QUEUE_DECLARE) ? sleep(90) : undefined);
    const queues = queuesOf('first');
    const providers = Object.keys(queues).map((queue) => {
      class Handler {
        @Subscribe(queue)
        handle() {}
      }
      return Handler;
    });

    const { app, health } = await watchApp(
      { queues, connection: { url: proxy.url, connectTimeout: '2s' } },
      { providers },
    );
    await app.get(RabbitAdmin).declare({ queues: queuesOf('later') });

    expect(health().status).toBe('up');
  });

  it('fails start-up when each new connection gets no further than the last', async () => {
    const proxy = await startFrameProxy();
    proxy.rules.toBroker = (frame) => (frame.bytes.includes(unique('second')) ? proxy.cut() : undefined);
    const connection = { url: proxy.url, connectTimeout: 500 };

    const error = await failureOf(watchApp({ queues: { first: {}, second: {} }, connection }));

    expect(error.code).toBe('CONNECTION_FAILED');
  });
});

describe('a broker that is not RabbitMQ', () => {
  const cannotDelay = expect.stringMatching(/all-with-x.*[Dd]elayed/s);

  it.each([
    ['LavinMQ', false, [cannotDelay]],
    ['OtherMQ', true, [cannotDelay]],
    ['OtherMQ', false, []],
  ])('causes a warning if it cannot delay messages: %s, refusing: %s', async (name, refuses, warnings) => {
    const proxy = await startFrameProxy();
    proxy.rules.toClient = product(name);
    if (refuses)
      proxy.rules.toBroker = ({ bytes }) =>
        Buffer.from(bytes.toString('latin1').replace('all-with-x', 'not-with-x'), 'latin1');

    const { eventsOf, rabbit } = await watchApp({ queues: { jobs: {} }, connection: { url: proxy.url } });

    expect(reasonsOf(eventsOf('broker.warning'))).toEqual(warnings);
    proxy.cut();
    await rabbit.send('jobs', 1);
    expect(eventsOf('broker.warning')).toHaveLength(warnings.length);
  });
});

describe('a consumer that the broker cancels', () => {
  it.each(['classic', 'quorum'] as const)('reports that its %s queue was deleted', async (type) => {
    const { collect, eventsOf } = await watchApp({ queues: { jobs: { type } } });
    await collect('jobs');

    await (await observe()).deleteQueue(unique('jobs'));

    await expect.poll(() => reasonsOf(eventsOf('consumer.lost'))[0]).toMatch(/the queue is deleted$/);
  });

  it.each([
    ['4.3', /consumer timeout/],
    ['4.2', /^(?!.*timeout).*leader/],
  ])('reports why RabbitMQ %s cancels a consumer of a queue that still exists', async (version, reason) => {
    const proxy = await startFrameProxy();
    const introduce = introducedAs(/(?<=versionS\0\0\0.)\d\.\d+/s, (found) =>
      version.padStart(found.length, '0'),
    );
    let cancel: (() => void) | undefined;
    let tag = shortString('');
    proxy.rules.toBroker = (frame) => {
      if (!frame.is(method(60, 20))) return;
      cancel = () => frame.answer(methodFrame(frame.channel, method(60, 30), tag, Buffer.from([1])));
    };
    proxy.rules.toClient = (frame) => {
      if (frame.is(method(60, 21))) tag = Buffer.from(frame.bytes.subarray(11, -1));
      return introduce(frame);
    };
    const { rabbit, consumers, eventsOf } = await watchApp({
      queues: { jobs: { type: 'quorum' } },
      connection: { url: proxy.url },
    });
    const [started, finish] = [deferred(), deferred()];
    await consumers.subscribe('jobs', () => (started.resolve(), finish.promise));
    await rabbit.send('jobs', 1);
    await started.promise;

    cancel!();

    await expect.poll(() => eventsOf('consumer.lost')).not.toEqual([]);
    finish.resolve();
    expect(reasonsOf(eventsOf('consumer.lost'))[0]).toMatch(reason);
  });
});

describe('heartbeats', () => {
  it('turn health down for a silent connection before it is closed', async () => {
    const { proxy, health, eventsOf, becomes } = await behindProxy({ connection: { heartbeat: '3s' } });

    proxy.stall('toClient');

    await expect.poll(() => health().message).toContain('No data has been received from');
    expect(eventsOf('connection.down')).toEqual([]);
    proxy.heal();
    await becomes('up');
  });

  it('cause a warning when they are disabled', async () => {
    const { eventsOf } = await watchApp({ connection: { heartbeat: 0 } });

    expect(reasonsOf(eventsOf('broker.warning'))).toEqual([expect.stringContaining('heartbeat is 0')]);
  });

  it('report a blocked event loop as the cause of a lost connection', async () => {
    const { proxy, eventsOf } = await behindProxy({ connection: { heartbeat: '1s' } });

    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2100);
    proxy.cut();

    await expect.poll(() => reasonsOf(eventsOf('connection.down'))[0]).toContain('event loop was blocked');
  });
});

describe('a new quorum queue', () => {
  it('is named in a warning when the connection is lost while it is being created', async () => {
    const proxy = await startProxy();
    proxy.when('toBroker', 'x-delivery-limit', () => proxy.cut());

    const { eventsOf } = await watchApp({
      queues: { jobs: { type: 'quorum' } },
      connection: { url: proxy.url },
    });

    expect(reasonsOf(eventsOf('broker.warning'))).toEqual([expect.stringMatching(/jobs.*leader/)]);
  });

  it('has its first message sent again if the connection is lost before the broker has saved it', async () => {
    const { rabbit, proxy } = await behindProxy({ queues: { jobs: {} } });
    // A canary's new queues would have the broker save sooner, and after 1.5 s the app takes them to be saved.
    vi.spyOn(CanaryMonitor.prototype, 'watch').mockReturnValue();
    vi.spyOn(systemClock, 'monotonic').mockReturnValue(systemClock.monotonic());
    proxy.when('toBroker', '.flush.', () => proxy.cut());

    await rabbit.send('jobs', 1, { delay: '1000s' });

    expect(await (await observe()).count(ladder('wait.1000000'))).toBe(2);
  });

  it('needs no temporary queue at a later start-up', async () => {
    const config = { queues: { jobs: { type: 'quorum' } } } as const;
    await watchApp(config);
    const proxy = await startProxy();
    const temporary = proxy.tally('toBroker', '.flush.');

    const { rabbit } = await watchApp({ ...config, connection: { url: proxy.url } });
    await rabbit.send('jobs', 1);

    expect(temporary()).toBe(0);
  });
});
