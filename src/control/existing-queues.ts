import { isDeepStrictEqual } from 'node:util';
import { type ExistingQueue, findExistingQueue, layoutOf } from '../admin/migration/queue-layout.js';
import { ARGUMENT_KEYS } from '../config/raw-queue-arguments.js';
import type { QueueSettings, Settings } from '../config/settings.js';
import { quote } from '../message/message.js';
import { existenceCheck, type Topology } from '../topology/declaration.js';
import { withPartitions } from '../topology/partitions.js';
import type { Plan } from '../topology/plan.js';
import { describeDifference } from '../transport/describe-difference.js';
import { type BrokerProbe, TRUNCATED_VALUE } from '../transport/maintenance.js';
import type { QueueMismatch } from './protocol.js';
import { declaresQueue, ownerOfStep } from './queue-steps.js';

/** Implements `onMismatch: warn`. It remembers the queues that differ on the broker, and adapts the settings to them. */
export class ExistingQueues {
  private readonly mismatched = new Map<string, ExistingQueue>();
  private readonly comparing = new Map<string, Promise<void>>();

  /** `plan` is the plan as configured. `onChange` is called when `adapt` would give another result for a queue. */
  constructor(
    private readonly plan: () => Plan,
    private readonly onChange: (queue: string) => void,
    private readonly warn: (reason: string) => void,
  ) {}

  has(queue: string): boolean {
    return this.mismatched.has(queue);
  }

  list(): QueueMismatch[] {
    return [...this.mismatched].map(([queue, existing]) => ({ queue, differences: describe(existing) }));
  }

  /** Like `compare`, but joins a comparison that is running, since each partition's consumer asks for one. */
  compareOnce(broker: BrokerProbe, queue: string): Promise<void> {
    const running =
      this.comparing.get(queue) ?? this.compare(broker, queue).finally(() => this.comparing.delete(queue));
    this.comparing.set(queue, running);
    return running;
  }

  async compare(broker: BrokerProbe, queue: string, plan: Plan = this.plan()): Promise<void> {
    // The file does not describe a queue that it does not declare, but the app must still find its partitions.
    const found = await findExistingQueue(broker, plan, queue, declaresQueue(plan, queue) ? 'first' : 'none');
    const differs = found !== undefined && found.differences.length > 0;
    const obstacle = differs ? obstacleTo(plan.routing.queues.get(queue), found) : undefined;
    if (obstacle) this.warn(`onMismatch: warn does not cover queue ${quote(queue)}, because ${obstacle}`);
    const usable = differs && !obstacle ? found : undefined;
    if (isDeepStrictEqual(usable, this.mismatched.get(queue))) return;
    if (usable) {
      this.mismatched.set(queue, usable);
      this.warn(
        `Queue ${quote(queue)} is used as it is on the broker: ${describe(usable).join('; ')}. ` +
          `${losesOrder(usable) ? 'Several instances do not keep its order. ' : ''}"warren migrate --live" changes it`,
      );
    } else {
      this.mismatched.delete(queue);
    }
    this.onChange(queue);
  }

  /** The settings that describe the queues as they are, so that consumers assume nothing that only the file says. */
  adapt(settings: Settings): Settings {
    if (this.mismatched.size === 0) return settings;
    const queues = settings.queues.map((queue) => {
      const existing = this.mismatched.get(queue.name);
      return existing ? asExisting(queue, existing) : queue;
    });
    return { ...settings, queues };
  }

  /** Only checks the queues that differ. Others are declared as configured, whatever the queues that park in them are. */
  rewrite(topology: Topology): Topology {
    if (this.mismatched.size === 0) return topology;
    const plan = this.plan();
    return topology.map((step) => {
      if (step.kind !== 'queue') return step;
      if (this.mismatched.has(ownerOfStep(step)!)) return existenceCheck(step);
      const isImplied = plan.routing.isParkingQueue(step.name) && !plan.routing.queues.has(step.name);
      return isImplied ? layoutOf(plan, step.name, undefined).queues[0]! : step;
    });
  }
}

function describe({ differences }: ExistingQueue): string[] {
  return differences.map((difference) => describeDifference(difference, 'configuration'));
}

function losesOrder({ differences }: ExistingQueue): boolean {
  return differences.some(
    ({ setting, wanted, found }) => setting === 'x-single-active-consumer' && wanted && !found,
  );
}

function hasOtherDeadLetterRoute({ differences }: ExistingQueue): boolean {
  // After a value that the broker cut short, the remaining differences are unknown.
  return differences.some(
    ({ setting, found }) =>
      /^x-dead-letter-(exchange|routing-key)$/.test(setting) || found === TRUNCATED_VALUE,
  );
}

/** Why the app cannot use this queue without losing messages or failing. It then refuses it as under `fail`. */
function obstacleTo(queue: QueueSettings | undefined, existing: ExistingQueue): string | undefined {
  const { differences } = existing;
  if (differences.some(({ setting }) => setting === 'exclusive'))
    return 'it is exclusive to another connection';
  if (
    differences.some(
      ({ setting, wanted, found }) => setting === 'x-queue-type' && [wanted, found].includes('stream'),
    )
  )
    return 'a stream and a queue are consumed in different ways';
  if (queue?.deadLetter && queue.parkIn === undefined && hasOtherDeadLetterRoute(existing))
    return 'it has parkIn: false, and the broker would not dead-letter its failed messages as configured';
  return undefined;
}

function asExisting(queue: QueueSettings, existing: ExistingQueue): QueueSettings {
  const adapted: Record<string, unknown> = { ...withPartitions(queue, existing.partitions) };
  const flags: Record<string, string> = {
    'x-queue-type': 'type',
    durable: 'durable',
    auto_delete: 'autoDelete',
  };
  for (const { setting, found } of existing.differences) {
    const key = flags[setting] ?? ARGUMENT_KEYS.get(setting)?.[0];
    if (key !== undefined && key !== 'deadLetter' && found !== TRUNCATED_VALUE) adapted[key] = found;
  }
  adapted.singleActiveConsumer = existing.arguments['x-single-active-consumer'] === true;
  // A rejected message would go elsewhere than the file says, or be dropped. Without `deadLetter`, it is parked.
  if (hasOtherDeadLetterRoute(existing)) adapted.deadLetter = false;
  return adapted as unknown as QueueSettings;
}
