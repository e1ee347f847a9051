import { gzipSync } from 'node:zlib';
import type { FailureGroups, QueueConfig } from 'nestjs-warren';
import { describe, expect, it, vi } from 'vitest';
import { z } from 'zod';
import { unique } from '../../support/index.js';
import { onBothBrokers, payloadsOf, type TestBroker } from './both-brokers.js';

const upTo = (count: number) => Array.from({ length: count }, (_, n) => n);

/** An app whose queue `q` has a parking queue, and a function that puts a failed message there. */
async function withParkingQueue(stage: TestBroker, q: QueueConfig = {}) {
  const config = { queues: { q: { retry: false as const, ...q } } };
  const app = await stage.connect(config);
  const { transport, plan, admin } = app.runtime;
  await transport.declare(plan.queues.get('q')!.parking, new AbortController().signal);
  const park = (body: unknown, { headers = {}, ...properties }: Record<string, any> = {}) => {
    const content = Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body));
    const address = { exchange: '', routingKey: unique('q.dlq'), mandatory: true };
    const message = { ...address, content, properties: { ...properties, headers } };
    return transport.publish({ message, bytes: content.length }, { timeout: 30_000 });
  };
  const parkNumbers = (count: number) => Promise.all(upTo(count).map((n) => park(n, { messageId: `m${n}` })));
  return { app, config, admin, park, parkNumbers, parked: admin.deadLetters('q') };
}

const failure = (reason: string, error: string, minute: number, tenant: string) => ({
  headers: {
    'x-warren-reason': reason,
    'x-exception-message': error,
    'x-warren-failed-at': new Date(minute * 60_000).toISOString(),
    tenant,
  },
});

onBothBrokers('triage', (setStage) => {
  describe.each(['classic', 'quorum'] as const)('of a %s parking queue', (type) => {
    it('groups failures, and replays or discards a selection, after a dry run that changes nothing', async () => {
      const { app, admin, park, parked } = await withParkingQueue(await setStage(), { type });
      await park(0, failure('exhausted', 'Order 17 not found', 5, 'acme'));
      await park(1, failure('invalid', 'total: Required', 1, 'acme'));
      await park(2, failure('exhausted', 'Order 9f3a77c2 not found', 2, 'globex'));
      await park(3, failure('exhausted', 'Order 4 not found', 9, 'acme'));

      expect(await admin.overview()).toMatchObject([{ queue: 'q', parked: 4, messages: 0 }]);
      const { groups, ...coverage } = await parked.groups();
      expect(coverage).toEqual({ read: 4, total: 4, complete: true, ungrouped: 0 });
      expect(groups).toMatchObject([
        { count: 3, error: 'Order * not found', firstSeen: new Date(120_000), lastSeen: new Date(540_000) },
        { count: 1, reason: 'invalid', error: 'total: Required' },
      ]);
      const selection = { group: groups[0]!.id, headers: { tenant: 'acme' } };
      for (const action of ['replay', 'discard'] as const)
        expect(await parked.run(action, selection, { dryRun: true })).toMatchObject({
          count: 2,
          dryRun: true,
        });
      expect(await parked.run('replay', selection)).toMatchObject({ outcome: 'finished', count: 2 });
      expect(await parked.discard({ reason: 'invalid' })).toBe(1);

      expect(payloadsOf(await app.take('q', 2))).toEqual([0, 3]);
      expect(payloadsOf(await app.take('q.dlq', 1))).toEqual([2]);
    });

    it('shows everything to readers in two apps at once, and replays each message once for two people', async () => {
      const stage = await setStage();
      const { app, config, admin, parkNumbers, parked } = await withParkingQueue(stage, { type });
      const other = (await stage.connect(config)).runtime.admin;
      await parkNumbers(150);
      const readers = [parked, admin.deadLetters('q'), other.deadLetters('q')];
      let overview: ReturnType<typeof other.overview> | undefined;

      const [lists] = await Promise.all([
        Promise.all(readers.map((reader) => reader.list())),
        parked.groups({}, { onPartial: () => void (overview ??= other.overview()) }),
      ]);
      expect(await overview).toMatchObject([{ parked: 150 }]);
      const replayed = await Promise.all(readers.map((reader) => reader.replay()));

      for (const list of lists) expect(list.map(({ content }) => Number(content))).toEqual(upTo(150));
      expect(replayed.toSorted((a, b) => a - b)).toEqual([0, 0, 150]);
      expect(payloadsOf(await app.take('q', 150))).toEqual(upTo(150));
    });

    it('says how far a stopped or limited call came, and leaves the rest in order', async () => {
      const { app, parkNumbers, parked } = await withParkingQueue(await setStage(), { type });
      await parkNumbers(60);
      const [reading, replaying] = [new AbortController(), new AbortController()];
      let first: FailureGroups | undefined;
      const onPartial = (result: FailureGroups) => {
        first ??= result;
        reading.abort();
      };

      const stopped = await parked.groups({}, { signal: reading.signal, onPartial });
      const limited = await parked.groups({}, { maxRead: 25 });
      const page = await parked.page({ limit: 3 }, { offset: 56 });
      const result = await parked.run(
        'replay',
        {},
        { signal: replaying.signal, onProgress: () => replaying.abort() },
      );

      expect(first).toMatchObject({ complete: false, total: 60, groups: [{ count: stopped.read }] });
      expect(limited).toMatchObject({ complete: false, read: 25, groups: [{ count: 25 }] });
      expect(page).toMatchObject({
        hasMore: true,
        messages: ['56', '57', '58'].map((preview) => ({ preview })),
      });
      expect(result).toMatchObject({ outcome: 'stopped', complete: false, total: 60 });
      expect(result.count).toBeGreaterThan(0);
      expect(payloadsOf(await app.take('q', result.count))).toEqual(upTo(result.count));
      expect(payloadsOf(await app.take('q.dlq', 60 - result.count))).toEqual(upTo(60).slice(result.count));
    });

    it('selects messages that have no id or share one, by a fingerprint that survives reading', async () => {
      const deadLetter = { exchange: '', routingKey: unique('q.dlq') };
      const { app, park, parked } = await withParkingQueue(await setStage(), { type, deadLetter });
      const headers = { nested: { b: 1, a: [Buffer.of(255)] } };
      await park(0);
      await park(1, { headers, priority: 3 });
      await park(2, { messageId: 'same' });
      await park(2, { messageId: 'same', headers });
      await app.send('q', [4]);
      await app.take('q', 1, (delivery) => delivery.reject());
      await app.holds('q.dlq', 5);
      const fingerprints = async () => (await parked.page()).messages.map(({ fingerprint }) => fingerprint);

      const first = await fingerprints();
      expect(new Set(first).size).toBe(5);
      await expect(parked.editAndReplay({ id: 'same' }, { payload: 9 })).rejects.toThrow(
        `${first[2]}, ${first[3]}`,
      );
      expect(await fingerprints()).toEqual(first);
      expect(await parked.discard({ fingerprint: first[3]! })).toBe(1);
      const edited = await parked.editAndReplay({ fingerprint: first[1]! }, { body: '7' });

      expect(edited).toMatchObject({ messageId: expect.stringContaining(first[1]!), schemaChecked: false });
      expect(await fingerprints()).toEqual([first[0], first[2], first[4]]);
      expect(payloadsOf(await app.take('q', 1))).toEqual([7]);
    });
  });

  it("edits a message for its queue alone, checked by the handler's schema, under its first key", async () => {
    const stage = await setStage();
    const bindings = [{ exchange: 'x', routingKey: '#' }];
    const app = await stage.connect({
      exchanges: { x: {} },
      queues: { q: { bindings }, audit: { bindings } },
    });
    const seen: object[] = [];
    await app.handle(
      'q',
      (payload, { messageId, routingKey, headers }) => seen.push({ payload, messageId, routingKey, headers }),
      { options: { routingKey: 'order.placed', schema: z.object({ total: z.number() }) } },
    );
    const body = gzipSync('{"total":"Twelve"}');
    const options = { messageId: 'o-1', contentType: 'application/json', contentEncoding: 'gzip' };
    const properties = { ...options, headers: { tenant: 'acme' } };
    const message = {
      exchange: unique('x'),
      routingKey: 'order.placed',
      mandatory: true,
      content: body,
      properties,
    };
    await app.runtime.transport.publish({ message, bytes: body.length }, { timeout: 30_000 });
    await app.holds('q.dlq', 1);
    const parked = app.runtime.admin.deadLetters('q');

    expect(await parked.find({ search: 'twelve' })).toMatchObject({
      payload: { total: 'Twelve' },
      content: body,
    });
    for (const [bad, problem] of [
      ['{"total":"12"}', 'total:'],
      ['{', 'not JSON'],
      ['', 'empty'],
    ] as const) {
      await expect(parked.editAndReplay({ id: 'o-1' }, { body: bad })).rejects.toMatchObject({
        code: 'INVALID_MESSAGE',
        message: expect.stringContaining(problem),
      });
    }
    const edit = () => parked.editAndReplay({ id: 'o-1' }, { payload: { total: 12 } });
    const tried = await parked.editAndReplay({ id: 'o-1' }, { payload: { total: 12 } }, { dryRun: true });
    const outcomes = await Promise.allSettled([edit(), edit()]);

    expect(outcomes).toMatchObject([{ value: { ...tried, dryRun: false } }, { reason: { code: 'REFUSED' } }]);
    expect(tried).toMatchObject({ messageId: expect.stringMatching(/^o-1\.edit-\w+$/), schemaChecked: true });
    const headers = { tenant: 'acme', 'x-original-message-id': 'o-1' };
    await stage.until(() =>
      expect(seen).toMatchObject([
        { payload: { total: 12 }, messageId: tried.messageId, routingKey: 'order.placed', headers },
      ]),
    );
    await app.holds('q.dlq', 0);
    await app.holds('audit', 1);
  });

  it('checks an edit by the handler of its type, and frees the queue if that schema never answers', async () => {
    const { app, park, parked } = await withParkingQueue(await setStage());
    const stop = new AbortController();
    const schema = z.number().refine(async (n) => n !== 2 || new Promise(() => stop.abort()));
    const consumer = app.runtime.consumers.register('q', { name: 'byKey', options: {}, run() {} });
    consumer.router.add({ name: 'byType', messageType: 'timeout', options: { schema }, run() {} });
    await park(1, { type: 'timeout' });

    await expect(parked.editAndReplay({}, { payload: 'x' })).rejects.toMatchObject({
      code: 'INVALID_MESSAGE',
    });
    await expect(parked.editAndReplay({}, { payload: 2 }, { signal: stop.signal })).rejects.toMatchObject({
      code: 'ABORTED',
    });
    expect(await parked.list()).toHaveLength(1);
  });

  it('does not call a failed read final, and sends nothing that the broker has taken back', async () => {
    const { app, admin, parkNumbers, parked } = await withParkingQueue(await setStage(), { maxLength: 99 });
    await parkNumbers(20);
    const phases: string[] = [];
    const onProgress = ({ phase }: { phase: string }) => {
      if (phases.push(phase) === 1) throw new Error('The read fails');
    };
    await expect(parked.page({}, { onProgress })).rejects.toThrow('The read fails');
    expect(phases).toEqual(['reading']);

    // The reader's channel closes while the replay asks whether the queue has room.
    const { transport } = app.runtime;
    const consume = vi.spyOn(transport, 'consume');
    const inspect = transport.inspect.bind(transport);
    vi.spyOn(transport, 'inspect').mockImplementation(async (queue, signal) => {
      if (queue === unique('q')) await (await consume.mock.results.at(-1)!.value).close();
      return inspect(queue, signal);
    });
    expect(await parked.run('replay')).toMatchObject({ outcome: 'failed', count: 0 });
    vi.restoreAllMocks();
    await expect.poll(() => admin.overview()).toMatchObject([{ parked: 20, messages: 0 }]);
  });

  it('keeps the original when the queue refuses the edit, and reports a replay that fails halfway', async () => {
    const full = { maxLength: 2, overflow: 'reject-publish' } as const;
    const { app, parkNumbers, parked } = await withParkingQueue(await setStage(), full);
    await parkNumbers(4);

    expect(await parked.run('replay')).toMatchObject({
      outcome: 'failed',
      count: 2,
      error: { code: 'REFUSED' },
    });
    await expect(parked.editAndReplay({ id: 'm3' }, { payload: 9 })).rejects.toMatchObject({
      code: 'REFUSED',
    });

    expect(payloadsOf(await app.take('q.dlq', 2))).toEqual([2, 3]);
  });

  it('loses nothing when the connection drops in a replay, and frees the lock for the next one', async () => {
    const stage = await setStage();
    const { app, parkNumbers, parked } = await withParkingQueue(stage);
    await parkNumbers(40);
    let hasDropped = false;
    const onProgress = () => {
      if (!hasDropped) stage.dropConnections();
      hasDropped = true;
    };
    let isDone = false;

    const twice = parked.run('replay', {}, { onProgress }).then(async () => {
      await parked.run('replay');
      isDone = true;
    });
    await stage.until(() => expect(isDone).toBe(true));
    await twice;
    await stage.until(async () => expect((await app.counts('q.dlq')).consumers).toBe(0));
    await parked.replay();

    const { messages } = await app.counts('q');
    expect(new Set(payloadsOf(await app.take('q', messages)))).toEqual(new Set(upTo(40)));
  });
});
