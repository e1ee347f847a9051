import type { BrokerAccess } from '../admin/admin-client.js';
import { LiveMigration } from '../admin/migration/live-migration.js';
import type { LiveMigrationPlan } from '../admin/migration/live-migration-plan.js';
import type { MigrationOptions } from '../admin/migration/migration-steps.js';
import { migrationError } from '../admin/migration/safety-checks.js';
import { migrationNames } from '../topology/migration-names.js';
import type { ControlClient } from './control-client.js';
import { withHeldApps } from './hold-coordinator.js';

const LOCK_POLL_INTERVAL = 100;

/** Takes a queue's migration lock. It waits, because an app may have it while it recovers from the last run. */
export async function waitForLock({ client, maintenance }: BrokerAccess, queue: string): Promise<void> {
  const deadline = client.now() + client.timeout;
  while (!(await maintenance.lock(migrationNames(queue).lock))) {
    if (client.now() > deadline) {
      const problem =
        'another migration of it is running, or an app is putting its messages back. Try again later';
      throw migrationError(queue, problem);
    }
    await client.sleep(LOCK_POLL_INTERVAL);
  }
}

/** Releasing the lock ends the apps' hold. */
export async function unlock({ maintenance }: BrokerAccess, queue: string): Promise<void> {
  await maintenance.deleteQueue(migrationNames(queue).lock);
}

/** Runs a migration while the apps hold the queue. Resolves to the number of messages moved. */
export function migrateLive(
  deps: BrokerAccess,
  control: ControlClient,
  job: LiveMigrationPlan,
  options: MigrationOptions,
): Promise<number> {
  return withHeldApps(control, deps.client, job, async (holdApps) => {
    // Find an instance that cannot take part before anything changes. After a crash, the apps must stay as they are.
    if (!(await deps.maintenance.exists({ kind: 'exchange', name: migrationNames(job.name).unfinished })))
      await holdApps({ consumers: 'run', sends: 'pass' });
    return new LiveMigration(deps, job, options, holdApps).run();
  });
}
