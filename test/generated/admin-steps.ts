import { AdminClient } from '../../src/admin/admin-client.js';
import { parseDeadLetter } from '../../src/admin/dead-letters/dead-letter.js';
import { planLiveMigration } from '../../src/admin/migration/live-migration-plan.js';
import { Migration, prepareMigration } from '../../src/admin/migration/migration.js';
import {
  lockForMigration,
  planMigration,
  queuesToMigrate,
} from '../../src/admin/migration/migration-plan.js';
import { ControlClient } from '../../src/control/control-client.js';
import { migrateLive, unlock, waitForLock } from '../../src/control/migrate-live.js';
import { RabbitError } from '../../src/util/errors.js';
import { ignore, sharedAbortController } from '../../src/util/async.js';
import type { Plan } from '../../src/topology/plan.js';
import type { Broker, MaintenanceTransport } from './broker.js';

/** A migration polls the broker every 20 ms for over a second. This polls less often, to keep a run cheap. */
class UnhurriedClient extends AdminClient {
  override sleep(delay: number, wake?: AbortSignal) {
    return super.sleep(Math.max(delay, 260), wake);
  }
}

/** A separate connection for admin steps. Like the `warren` command's, it declares nothing and does not reconnect. */
export class AdminConnection {
  private readonly stop = sharedAbortController();
  private readonly transport: MaintenanceTransport;
  private readonly client: AdminClient;

  constructor(
    broker: Broker,
    private readonly plan: Plan,
  ) {
    const { connection, publish } = plan.settings;
    this.transport = broker.connect({
      connection,
      publishBuffer: publish,
      topology: () => [],
      report: ({ type }) => {
        if (type === 'connection.down') this.stop.abort(new RabbitError('CONNECTION_FAILED', 'It was cut.'));
      },
    });
    this.client = new UnhurriedClient(this.transport, plan.settings, this.stop.signal);
  }

  open() {
    return this.client.withTimeout('connect', () => this.transport.open());
  }

  close() {
    return this.transport.close(this.stop.signal.aborted ? this.stop.signal : sharedAbortController().signal);
  }

  /** The steps of `warren migrate --bindings-in-file --yes`. Resolves to the number of messages moved. */
  async migrate(name: string) {
    const deps = { client: this.client, maintenance: this.transport.maintenance(this.client.withTimeout) };
    let moved = 0;
    for (const queue of queuesToMigrate(this.plan, name)) {
      await lockForMigration(deps, queue.name);
      const migration = await planMigration(deps, this.plan, queue);
      if (!migration) continue;
      await prepareMigration(deps, migration);
      const options = { despiteSends: false, onProgress: { out: ignore, back: ignore } };
      moved += await new Migration(deps, migration, options).run();
    }
    return moved;
  }

  /** The steps of `warren migrate --live --bindings-in-file --yes`. */
  async migrateLive(name: string) {
    const deps = { client: this.client, maintenance: this.transport.maintenance(this.client.withTimeout) };
    const control = new ControlClient(this.transport, () => this.plan, this.stop.signal);
    let moved = 0;
    for (const queue of queuesToMigrate(this.plan, name)) {
      await waitForLock(deps, queue.name);
      const job = await planLiveMigration(deps, this.plan, queue.name, { appsRun: true });
      if (job) {
        await prepareMigration(deps, job);
        moved += await migrateLive(deps, control, job, {
          despiteSends: false,
          onProgress: { out: ignore, back: ignore },
        });
      }
      await unlock(deps, queue.name);
    }
    return moved;
  }

  /** Consumes all messages that are in a queue now or arrive later. */
  async collect(queue: string, found: (id: string | undefined, reason: string | undefined) => void) {
    await this.client.consume({
      queue,
      prefetch: 100,
      offset: this.plan.queues.get(queue)?.type === 'stream' ? 'first' : undefined,
      onDelivery(delivery) {
        const { messageId, reason } = parseDeadLetter(delivery);
        found(messageId, reason);
        delivery.ack();
      },
    });
  }
}
