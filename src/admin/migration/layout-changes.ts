import type { BindingDeclaration, Target } from '../../topology/declaration.js';
import { isLadderExchange } from '../../topology/delay-ladder.js';
import { migrationNames } from '../../topology/migration-names.js';
import { brokerQueuesOf, partitionNames } from '../../topology/partition-names.js';
import { currentExchange } from '../../topology/partitions.js';
import type { Plan } from '../../topology/plan.js';
import type { BrokerAccess } from '../admin-client.js';
import { layoutOf, PARTITION_COUNTS, type QueueLayout } from './queue-layout.js';
import { migrationError } from './safety-checks.js';

/** Creates, deletes and rebinds the objects of one plain or partitioned queue. Every call is safe to repeat. */
export class LayoutChanges {
  private readonly queue: Target;
  private readonly held: Target;
  private readonly entry: Target;
  /** While this binding exists, the entry exchange routes everything to the holding queue and nothing to a partition. */
  private readonly redirect: BindingDeclaration;

  constructor(
    private readonly deps: BrokerAccess,
    private readonly plan: Plan,
    private readonly name: string,
    private readonly bindings: readonly BindingDeclaration[],
  ) {
    this.queue = { kind: 'queue', name };
    this.held = { kind: 'queue', name: migrationNames(name).held };
    this.entry = { kind: 'exchange', name: partitionNames(name).entry };
    this.redirect = {
      kind: 'binding',
      source: this.entry.name,
      destination: this.held,
      routingKey: '',
      arguments: {},
    };
  }

  /** Creates partitions that nothing routes to yet, so that the apps need not wait for that later. */
  async createPartitionsAhead({ queues }: QueueLayout): Promise<void> {
    const { client, maintenance } = this.deps;
    for (const queue of queues)
      if ((await maintenance.exists(queue)) && (await maintenance.differences(queue)).length > 0)
        await this.deleteUnused(queue.name);
    await client.declare(queues);
  }

  /** Creates what is missing of a layout. Queues that exist are left as they are. */
  async complete(layout: QueueLayout): Promise<void> {
    const { client, maintenance } = this.deps;
    const missing = [];
    for (const queue of layout.queues) if (!(await maintenance.exists(queue))) missing.push(queue);
    await client.declare([...missing, ...layout.router]);
    if (layout.partitions === undefined) return;
    const current = currentExchange(this.name, layout.partitions);
    if ((await maintenance.exists(current)) && (await maintenance.differences(current)).length > 0) {
      await this.redirectEntry();
      await maintenance.deleteExchange(current.name);
    }
    await client.declare(layout.entry);
  }

  async redirectEntry(): Promise<void> {
    if (await this.deps.maintenance.exists(this.entry)) await this.deps.client.declare([this.redirect]);
  }

  async bindHoldingQueue(isPartitioned: boolean): Promise<void> {
    for (const binding of this.bindings) {
      await this.deps.client.declare([{ ...binding, destination: this.held }]);
      await this.deps.maintenance.unbind(this.boundTo(binding, isPartitioned));
    }
  }

  /** For a partitioned queue, both routes lead to the holding queue until the last step, so no message is doubled. */
  async unbindHoldingQueue(isPartitioned: boolean): Promise<void> {
    for (const binding of this.bindings) {
      await this.deps.client.declare([this.boundTo(binding, isPartitioned)]);
      await this.deps.maintenance.unbind({ ...binding, destination: this.held });
    }
    if (isPartitioned) await this.deps.maintenance.unbind(this.redirect);
  }

  /** Deletes the exchanges that only another number of partitions uses. */
  async deleteOtherRouters(kept: number | undefined): Promise<void> {
    const { maintenance } = this.deps;
    const names = partitionNames(this.name);
    for (const count of this.otherCounts(kept)) {
      if (!(await maintenance.exists({ kind: 'exchange', name: names.router(count) }))) continue;
      // The router goes last, because a later run finds the others by it.
      for (const step of layoutOf(this.plan, this.name, count).router)
        if (step.kind === 'exchange' && step.name !== names.router(count))
          await maintenance.deleteExchange(step.name);
      await maintenance.deleteExchange(names.router(count));
    }
    if (kept !== undefined || !(await maintenance.exists(this.entry))) return;
    for (const exchange of [names.current, names.entry]) await maintenance.deleteExchange(exchange);
  }

  async deleteOtherPartitions(kept: number | undefined): Promise<void> {
    const { maintenance } = this.deps;
    for (const partitions of this.otherCounts(kept)) {
      const queues = brokerQueuesOf({ name: this.name, partitions });
      if (!(await maintenance.exists({ kind: 'queue', name: queues[0]! }))) continue;
      // The first partition goes last, because a later run finds the others by it.
      for (const name of queues.toReversed())
        if (await maintenance.exists({ kind: 'queue', name })) await this.deleteUnused(name);
    }
  }

  private otherCounts(kept: number | undefined): number[] {
    return this.plan.routing.queues.has(this.name) ? PARTITION_COUNTS.filter((count) => count !== kept) : [];
  }

  private async deleteUnused(queue: string): Promise<void> {
    const { messages } = await this.deps.client.inspect(queue);
    if (messages > 0)
      throw migrationError(queue, `this unused partition has ${messages} messages. Move or purge them`);
    await this.deps.maintenance.deleteQueue(queue);
  }

  /** The delay ladder addresses a queue by its name, so it is bound to a partitioned queue's forwarding queue. */
  private boundTo(binding: BindingDeclaration, isPartitioned: boolean): BindingDeclaration {
    return {
      ...binding,
      destination: isPartitioned && !isLadderExchange(binding.source) ? this.entry : this.queue,
    };
  }
}
