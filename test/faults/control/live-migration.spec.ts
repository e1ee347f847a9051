import type { QueueConfig } from 'nestjs-warren';
import { describe, expect, it } from 'vitest';
import { sleep } from '../../../src/util/async.js';
import { onMemory } from '../../generated/on-memory.js';
import { configure, Deployment } from './deployment.js';

const classic: QueueConfig = { singleActiveConsumer: true };
const quorum: QueueConfig = { ...classic, type: 'quorum' };
const partitioned = (partitions: number): QueueConfig => ({ type: 'quorum', partitions });

const CHANGES: [string, QueueConfig, QueueConfig][] = [
  ['classic to quorum', classic, quorum],
  ['a maxLength below the backlog', classic, { ...classic, maxLength: 8 }],
  ['plain to 2 partitions', classic, partitioned(2)],
  ['2 to 4 partitions', partitioned(2), partitioned(4)],
  ['other arguments for 2 partitions', partitioned(2), { ...partitioned(2), maxLength: 1000 }],
  ['2 partitions to plain', partitioned(2), quorum],
];

const deploy = (test: (deployment: Deployment) => Promise<unknown>) =>
  onMemory((broker) => test(new Deployment(broker)));

describe.for(CHANGES)('a live migration from %s', ([, before, after]) => {
  const [old, next] = [configure(before), configure(after)];

  /** Runs the migration once for each of its steps, with an old and a new instance, and disturbs it at that step. */
  async function atEachStep(disturb: (deployment: Deployment) => unknown, every = 1) {
    let steps = 0;
    for (let at = 0, wasReached = true; wasReached; at += every) {
      await deploy(async (deployment) => {
        // The first instance is the one that takes over from a dead command. It has each file in turn.
        for (const [index, file] of [old, next, old].slice(0, 2 + (at % 2)).entries()) {
          await deployment.start(file);
          if (index === 1 && at % 4 === 1) await deployment.kill(deployment.apps.shift()!);
        }
        let [count, where] = [0, 'no step'];
        const outcome = await deployment.migrate(next, (step) => {
          if (count++ !== at) return;
          where = step;
          return disturb(deployment);
        });
        wasReached = count > at;
        steps = Math.max(steps, count);
        await deployment.expectToCatchUp(where);
        if (outcome === 'killed') await deployment.migrate(next);
        expect(await deployment.migrate(next), where).toBe('nothing to do');
        await deployment.finish(where);
      });
    }
    expect(steps).toBeGreaterThan(12);
  }

  it('loses nothing, fails no publish and keeps the order if the command dies at any step', () =>
    atEachStep(() => true));

  it('goes on while an instance starts and another dies', () =>
    atEachStep(async (deployment) => {
      await deployment.start(deployment.apps.length % 2 ? old : next);
      await deployment.kill(deployment.apps.shift()!);
    }, 3));
});

describe('a live migration', () => {
  const [old, next] = [configure(classic), configure(partitioned(2))];

  it('handles each message once, and leaves the new instance with nothing to report', () =>
    deploy(async (deployment) => {
      const [first, second] = [await deployment.start(old), await deployment.start(next)];
      const mismatches = async () => {
        const { answers } = await first.control.status();
        return answers.flatMap((answer) => answer.mismatches.map(({ differences }) => differences[0]));
      };
      expect(await mismatches()).toContain('partitions is not set on the broker, and 2 in the configuration');
      await deployment.migrate(next);
      await deployment.expectToCatchUp();
      expect(await mismatches()).toContain('partitions is 2 on the broker, and not set in the configuration');
      expect(await mismatches()).not.toContain(
        'partitions is not set on the broker, and 2 in the configuration',
      );
      for (const app of [first, second])
        expect(app.consumers.status()).toMatchObject([{ state: 'running', partitions: { subscribed: 2 } }]);
      await deployment.finish();
      expect(deployment.handled).toHaveLength(deployment.confirmed.length);
    }));

  it('keeps a paused consumer paused, and moves its backlog', () =>
    deploy(async (deployment) => {
      const app = await deployment.start(old, { interval: 10 });
      await app.consumers.pause('orders');
      await deployment.until(() => deployment.confirmed.length > 300);
      await deployment.migrate(next);
      await deployment.until(() => app.consumers.status()[0]!.reason === undefined);
      expect(app.consumers.status()).toMatchObject([{ state: 'paused' }]);
      expect((await app.admin.inspect('orders')).messages).toBeGreaterThan(290);
      await app.consumers.resume('orders');
      await deployment.finish();
    }));

  it('lets sends through while the command hangs with its lock', () =>
    deploy(async (deployment) => {
      const app = await deployment.start(old);
      await deployment.migrate(next, async (step) => {
        if (!step.startsWith('unbind queue "orders"')) return;
        // The command still repeats its request, so the instance is made deaf to it.
        const holds = app['appControl']!['holds']!;
        holds.request = () => false;
        const count = deployment.confirmed.length;
        await sleep(deployment.broker.clock, 8000);
        expect(deployment.confirmed.length).toBeGreaterThan(count + 70);
        Reflect.deleteProperty(holds, 'request');
      });
      await deployment.finish();
    }));

  it('is put right by the first instance that starts after the command and all instances have died', () =>
    deploy(async (deployment) => {
      const app = await deployment.start(old);
      await app.consumers.pause('orders');
      await deployment.until(() => deployment.confirmed.length > 10);
      await deployment.migrate(next, async (step) => {
        if (!step.includes('migrate.back') || !step.startsWith('declare')) return false;
        await deployment.kill(app);
        return true;
      });
      await deployment.start(old);
      const hasRecovered = () =>
        deployment.warnings.join().includes('This instance has put its messages back');
      await deployment.until(hasRecovered);
      expect(hasRecovered()).toBe(true);
      await deployment.finish();
    }));

  it("waits for the dead command's last call before an instance takes over", () =>
    deploy(async (deployment) => {
      await deployment.kill(await deployment.start(old));
      const app = await deployment.start(next);
      const maintenance = app.transport.maintenance((_, work) => work(new AbortController().signal));
      await deployment.migrate(next, (step) => step === 'delete queue "orders"');
      await sleep(deployment.broker.clock, 500);
      await maintenance.deleteQueue('orders');
      await deployment.finish();
    }));

  it('changes nothing while an instance lacks onMismatch: warn, or a consumer cannot be held', () =>
    deploy(async (deployment) => {
      await deployment.start(old);
      const strict = await deployment.start(configure(classic, { onMismatch: 'fail' }));
      await expect(deployment.migrate(next)).rejects.toThrow('does not have onMismatch: warn');
      await deployment.kill(strict);
      await deployment.start(configure(classic, { control: false }));
      await expect(deployment.migrate(next)).rejects.toThrow('a consumer that cannot be held');
      await deployment.finish();
    }));
});
