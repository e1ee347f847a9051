import { AdminClient } from '../admin/admin-client.js';
import { LiveMigration } from '../admin/migration/live-migration.js';
import { planRecovery } from '../admin/migration/live-migration-plan.js';
import { quote } from '../message/message.js';
import { migrationNames } from '../topology/migration-names.js';
import type { Plan } from '../topology/plan.js';
import type { Transport } from '../transport/transport.js';
import { ignore, sharedAbortController } from '../util/async.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import type { ControlClient } from './control-client.js';
import { withHeldApps } from './hold-coordinator.js';
import { declaresQueue } from './queue-steps.js';

export interface RecoveryDependencies {
  /** The app's transport without its holds. */
  readonly transport: Transport;
  readonly control: ControlClient;
  /** The plan as configured, not as adapted to the broker. */
  readonly plan: () => Plan;
  readonly warn: (reason: string) => void;
}

/** After a failure, the app goes on without the held messages, and does not try again for this long. */
const RETRY_AFTER = 60_000;

/** The broker can release the lock while it still carries out the dead command's last call, such as deleting a queue. */
const LAST_CALL_DELAY = 1000;

/**
 * Takes the place of a `warren migrate` that has died. The instance that gets the lock moves the messages back from the
 * holding queue, so that they are handled before newer ones. It changes no queue that exists.
 */
export class MigrationRecovery {
  private readonly running = new Map<string, AbortController>();
  private readonly failedAt = new Map<string, number>();

  constructor(private readonly deps: RecoveryDependencies) {}

  isRunning(queue: string): boolean {
    return this.running.has(queue);
  }

  /** Returns false if this app cannot recover the queue. */
  start(queue: string): boolean {
    const { transport, plan, warn } = this.deps;
    const sinceFailure = transport.clock.monotonic() - (this.failedAt.get(queue) ?? -Infinity);
    if (!declaresQueue(plan(), queue) || sinceFailure < RETRY_AFTER) return false;
    const stop = sharedAbortController();
    this.running.set(queue, stop);
    void this.recover(queue, stop.signal)
      .catch((error: unknown) => {
        if (stop.signal.aborted) return;
        this.failedAt.set(queue, transport.clock.monotonic());
        warn(
          `The migration of queue ${quote(queue)} was interrupted, and messages wait in ` +
            `${quote(migrationNames(queue).held)} until "warren migrate" is run again. ${errorMessage(error)}`,
        );
      })
      .finally(() => this.running.delete(queue));
    return true;
  }

  /** Call this when a connection is lost or closed. The lock goes with it, so another instance may take over. */
  interrupt(): void {
    for (const stop of this.running.values())
      stop.abort(new RabbitError('CONNECTION_FAILED', 'The connection to the broker was lost.'));
  }

  private async recover(queue: string, stop: AbortSignal): Promise<void> {
    const { transport, control, warn } = this.deps;
    const plan = this.deps.plan();
    const client = new AdminClient(transport, plan.settings, stop);
    const broker = { client, maintenance: transport.maintenance(client.withTimeout) };
    const { lock, unfinished } = migrationNames(queue);
    if (!(await broker.maintenance.lock(lock))) return;
    try {
      if (!(await broker.maintenance.exists({ kind: 'exchange', name: unfinished }))) return;
      await client.sleep(LAST_CALL_DELAY);
      const job = await planRecovery(broker, plan, queue);
      const options = { despiteSends: false, onProgress: { out: ignore, back: ignore } };
      await withHeldApps(control, client, job, (holdApps) =>
        new LiveMigration(broker, job, options, holdApps).run(),
      );
      warn(
        `The migration of queue ${quote(queue)} was interrupted. This instance has put its messages back. ` +
          'Run "warren migrate --live" again to finish it',
      );
    } finally {
      // Also after an interruption, because the connection that has the lock may not be the one that was lost. The
      // broker refuses this if the lock is another's by now.
      const { withTimeout } = new AdminClient(transport, plan.settings);
      await transport.maintenance(withTimeout).deleteQueue(lock).catch(ignore);
    }
  }
}
