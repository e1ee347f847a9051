import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { type Cluster, startCluster } from '../../../tools/broker/cluster.js';
import { about, doctor } from './doctor-helpers.js';
import { workspace } from '../../support/cli-workspace.js';

describe('warren doctor, on two nodes of its own', () => {
  let cluster: Cluster;
  beforeAll(async () => {
    cluster = await startCluster(2, { management: true, config: { frame_max: 8192 } });
  }, 240_000);
  afterAll(() => cluster?.stop());

  it('reports classic queues, a small frame_max, an alarm and a lost majority', async () => {
    const [first, second] = [cluster.nodes[0]!, cluster.nodes[1]!];
    const here = await workspace({
      connection: { url: first.url },
      queues: { mail: { retry: false }, orders: { type: 'quorum', retry: false } },
    });
    const examine = () => doctor(here, '--management-url', first.managementUrl);
    await here.warren('apply');

    const healthy = await examine();
    expect(healthy.findings).toEqual([]);
    expect(about(healthy.notes, 'classic-queue')).toMatch(/is a cluster.*queues "mail" and "mail.dlq"/);
    expect(about(healthy.notes, 'frame-max')).toContain('8192 bytes');

    await first.ctl('set_vm_memory_high_watermark', '0');
    expect((await examine()).findings).toMatchObject([{ code: 'alarm' }]);

    await second.kill();
    await expect
      .poll(async () => (await examine()).findings)
      .toMatchObject([
        {
          code: 'queue-down',
          message: expect.stringContaining('"orders"'),
          fix: expect.stringContaining(second.node.name),
        },
      ]);
  }, 120_000);
});
