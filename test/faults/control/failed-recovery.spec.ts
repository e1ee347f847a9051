import { expect, it, onTestFinished, vi } from 'vitest';
import { LiveMigration } from '../../../src/admin/migration/live-migration.js';
import { sleep } from '../../../src/util/async.js';
import { onMemory } from '../../generated/on-memory.js';
import { configure, Deployment } from './deployment.js';

it('tries again if putting the messages back has failed, since all new ones go to the holding queue', () =>
  onMemory(async (broker) => {
    const deployment = new Deployment(broker);
    await deployment.start(configure({ partitions: 2 }), { interval: 1000 });
    const run = vi.spyOn(LiveMigration.prototype, 'run');
    onTestFinished(() => run.mockRestore());
    const outcome = await deployment.migrate(configure({ partitions: 4 }), (step) => {
      if (!step.includes('migrate.back') || !step.startsWith('declare')) return false;
      run.mockRejectedValueOnce(new Error('the broker did not answer'));
      return true;
    });
    expect(outcome).toBe('killed');

    await sleep(broker.clock, 30_000);
    expect(deployment.warnings.join()).toContain('the broker did not answer');
    expect(deployment.handled.length).toBeLessThan(deployment.confirmed.length - 10);
    await sleep(broker.clock, 40_000);
    expect(deployment.warnings.join()).toContain('This instance has put its messages back');
    await deployment.finish();
  }));
