import type { QueueConfig } from 'nestjs-warren';
import { expect } from 'vitest';
import { AdminClient } from '../../../src/admin/admin-client.js';
import { planLiveMigration } from '../../../src/admin/migration/live-migration-plan.js';
import { prepareMigration } from '../../../src/admin/migration/migration.js';
import { Configuration } from '../../../src/config/configuration.js';
import { ControlClient } from '../../../src/control/control-client.js';
import { withOverrides } from '../../../src/control/gated-transport.js';
import { migrateLive, waitForLock } from '../../../src/control/migrate-live.js';
import { exceptionToRpcError } from '../../../src/nest/exception-to-rpc-error.js';
import { Runtime } from '../../../src/runtime/runtime.js';
import { compilePlan } from '../../../src/topology/plan.js';
import { ignore, sharedAbortController, sleep } from '../../../src/util/async.js';
import type { Broker } from '../../generated/broker.js';

export function configure(orders: QueueConfig, more = {}) {
  const queues = { orders: { bindings: [{ exchange: 'shop', routingKey: 'order.*' }], ...orders } };
  const config = { control: true, onMismatch: 'warn' as const, exchanges: { shop: {} }, queues, ...more };
  return Configuration.load({
    config: { ...config, shutdown: { timeout: 100 }, connection: { url: 'amqp://memory' } },
  });
}

/** Instances on a MemoryBroker that each publish numbered orders for their own keys, and handle everybody's. */
export class Deployment {
  readonly apps: Runtime[] = [];
  readonly confirmed: string[] = [];
  readonly failures: string[] = [];
  readonly handled: string[] = [];
  readonly warnings: string[] = [];
  private readonly loads = new Map<Runtime, () => Promise<unknown>>();
  private started = 0;

  constructor(readonly broker: Broker) {}

  async start(configuration: Configuration, { handles = true, interval = 140 } = {}) {
    const app: Runtime = new Runtime({
      name: 'default',
      configuration,
      createTransport: (options) => this.broker.connect(options, () => app),
      translateError: exceptionToRpcError,
      log: {
        log: ignore,
        warn: (line) => this.warnings.push(line),
        error: (line) => this.warnings.push(line),
      },
    });
    const run = (order: unknown) => void this.handled.push(order as string);
    if (handles) app.consumers.register('orders', { name: 'handler', options: {}, run });
    await app.open();
    await app.startConsuming();
    this.apps.push(app);
    this.publishFrom(app, this.started++, interval);
    return app;
  }

  /** Like `kill -9`: the connection closes, and nothing is drained. */
  async kill(app: Runtime) {
    void this.loads.get(app)!();
    this.loads.delete(app);
    const closed = app.transport.close(AbortSignal.abort());
    await Promise.all([closed, app.close()]);
  }

  /** The steps of `warren migrate --live`. `onStep` sees each change before it is made, and returns true to die there. */
  async migrate(configuration: Configuration, onStep: (step: string) => unknown = ignore) {
    const plan = compilePlan(configuration.settings, 'cli');
    const { connection, publish } = plan.settings;
    const direct = this.broker.connect({
      connection,
      publishBuffer: publish,
      topology: () => [],
      report: ignore,
    });
    const stop = sharedAbortController();
    let turn = Promise.resolve();
    const seen = new Set<string>();
    const step = async <T>(name: string, work: () => Promise<T>) => {
      // The steps wait in turn, so that the copies of messages stay in order.
      await (turn = turn.then(async () => {
        if (seen.has(name) || stop.signal.aborted || !seen.add(name) || (await onStep(name)) !== true) return;
        stop.abort(new Error('killed'));
        await direct.close(stop.signal);
      }));
      stop.signal.throwIfAborted();
      return work();
    };
    let published = 0;
    const transport = withOverrides(direct, {
      declare: (steps, ...rest) =>
        step(`declare ${JSON.stringify(steps[0])}`, () => direct.declare(steps, ...rest)),
      publish: (copy, limits) =>
        step(`publish ${copy.message.exchange} ${++published % 2}`, () => direct.publish(copy, limits)),
    });
    const client = new AdminClient(transport, plan.settings, stop.signal);
    const maintenance = direct.maintenance((operation, work) =>
      /^(delete|unbind)/.test(operation)
        ? step(operation.replace(/\d+-of-|\.\d"$/, ''), () => client.withTimeout(operation, work))
        : client.withTimeout(operation, work),
    );
    const deps = { client, maintenance };
    try {
      await direct.open();
      await waitForLock(deps, 'orders');
      const job = await planLiveMigration(deps, plan, 'orders', { appsRun: true });
      if (!job) return 'nothing to do';
      await prepareMigration(deps, job);
      const options = { despiteSends: false, onProgress: { out: ignore, back: ignore } };
      await migrateLive(deps, new ControlClient(direct, () => plan, stop.signal), job, options);
      return 'migrated';
    } catch (error) {
      if (stop.signal.aborted) return 'killed';
      throw error;
    } finally {
      await direct.close(AbortSignal.abort());
    }
  }

  async until(isDone: () => boolean) {
    const { clock } = this.broker;
    for (const end = clock.now() + 30_000; !isDone() && clock.now() < end;) await sleep(clock, 50);
  }

  /** Waits until what was confirmed so far has been handled, and then something newer. */
  async expectToCatchUp(context?: string) {
    const count = this.confirmed.length + 3;
    const missing = () => this.confirmed.slice(0, count).filter((order) => !this.handled.includes(order));
    await this.until(() => this.confirmed.length >= count && missing().length === 0);
    expect([missing(), this.confirmed.length >= count], context).toEqual([[], true]);
  }

  /** Stops everything. No publish may have failed, no message be lost, and no key have skipped ahead. */
  async finish(context?: string) {
    await this.expectToCatchUp(context);
    await Promise.all([...this.loads.values()].map((stop) => stop()));
    await this.until(() => this.confirmed.every((order) => this.handled.includes(order)));
    await Promise.all(this.apps.map((app) => app.close()));
    const byKey = (orders: Iterable<string>) =>
      [...orders].toSorted((a, b) => keyOf(a).localeCompare(keyOf(b)));
    expect(this.failures, context).toEqual([]);
    const handled = new Set(this.handled.filter((order) => this.confirmed.includes(order)));
    const sent = this.confirmed.toSorted((a, b) => numberOf(a) - numberOf(b));
    expect(byKey(handled), context).toEqual(byKey(sent));
  }

  private publishFrom(app: Runtime, id: number, interval: number) {
    const stop = new AbortController();
    const calls: Promise<unknown>[] = [];
    const publishing = (async () => {
      for (let number = 0; !stop.signal.aborted; number++) {
        const partitionKey = `key-${id}-${Math.floor(number / 2) % 3}`;
        const order = `${partitionKey}:${number}`;
        const [exchange, routingKey] = number % 2 ? ['shop', 'order.placed'] : ['', 'orders'];
        calls.push(
          app.publisher.publish(exchange, routingKey, order, { partitionKey }).then(
            () => this.confirmed.push(order),
            (error: Error) => this.loads.has(app) && this.failures.push(error.message),
          ),
        );
        // Each key gets a send and a publish at once, so that it shows if one route overtakes the other.
        if (number % 2) await sleep(this.broker.clock, interval, stop.signal);
      }
      await Promise.all(calls);
    })();
    this.loads.set(app, () => (stop.abort(), publishing));
  }
}

const keyOf = (order: string) => order.split(':')[0]!;
const numberOf = (order: string) => Number(order.split(':')[1]);
