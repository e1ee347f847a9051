import { type OutgoingMessage, PERSISTENT, quote } from '../../message/message.js';
import { copyForQueue } from '../../message/message-copy.js';
import { durableQueue, NO_DELIVERY_LIMIT, type Target, type Topology } from '../../topology/declaration.js';
import type { DelayLadder } from '../../topology/delay-ladder.js';
import { compilePlan, type Plan, type QueuePlan } from '../../topology/plan.js';
import type { Delivery, Subscription } from '../../transport/transport.js';
import { RabbitError } from '../../util/errors.js';
import type { BrokerAccess } from '../admin-client.js';
import { queueRouteTopology } from '../queue-route.js';
import { queueTypeOf } from '../vhost-inventory.js';
import type { CanaryTopology } from './canary-topology.js';
import {
  type CheckResult,
  finding,
  formatNames,
  ok,
  PASS_MANAGEMENT_URL,
  unchecked,
} from './check-result.js';
import { checkQueueLimit, parseQueueLimit } from './max-queues-check.js';
import { ladderOverride, queueOverride, setPolicyCommand } from './override-policy.js';

/** The maximum number of temporary queues that the canary checks use at the same time. */
export const CANARY_QUEUES = 8;

/** Only this many queues are tested, because each test needs three quorum queues, which are slow to create. */
const MAX_TESTED_QUEUES = 10;

/** A parked canary is read and requeued this many times, to exceed RabbitMQ 4's default delivery limit of 20. */
export const PARKED_CANARY_READS = 25;

const CANARY_DELAY = 10;
const CANARY_ROUTING_KEY = 'canary';
const POLL_INTERVAL = 5;
const ALL_STEPS = 'a delay, a retry and parking';

/** Thrown when a canary (a test message) is lost or misrouted. It carries the finding to report. */
class CanaryFailure extends Error {
  constructor(readonly result: CheckResult) {
    super(result.message);
  }
}

/** Sends canaries (test messages) through temporary copies of the delay ladder, the queues and their parking queues. */
export class CanaryChecks {
  private readonly ladder: DelayLadder;
  /** The name of the exchange and queue that receive the delayed canary and any canary that a parking queue drops. */
  private readonly inbox: string;
  private readonly received: { queue: string; delivery: Delivery }[] = [];

  constructor(
    private readonly plan: Plan,
    private readonly objects: CanaryTopology,
    private readonly broker: BrokerAccess,
    private readonly stop: AbortSignal,
  ) {
    // Use a delay precision of 1 ms, because the configured precision could round the canary's delay up to an hour.
    this.ladder = compilePlan({ ...plan.settings, delays: { precision: 1 }, queues: [] }, '').ladder;
    this.inbox = plan.ladder.objects.name('inbox');
  }

  /** `missingQueues` counts the queues still to be declared. It is reported if the canaries hit `max-queues`. */
  async run(missingQueues: number): Promise<CheckResult[]> {
    const attempt = (what: string, work: () => Promise<void>): Promise<CheckResult[]> =>
      work().then(
        () => [],
        (error: unknown) => this.resultsForError(what, error, missingQueues),
      );
    const delayProblems = await attempt(ALL_STEPS, () => this.checkDelay());
    if (delayProblems.length > 0) return delayProblems;

    const results = [ok('canary', 'A canary (test message) passed through a delay.')];
    const queues = [...this.plan.queues.values()].filter(({ exclusive }) => !exclusive);
    const passed: QueuePlan[] = [];
    const shared = this.objects.remaining.length;
    for (const queue of queues.slice(0, MAX_TESTED_QUEUES)) {
      const what = `a retry and parking for queue ${quote(queue.name)}`;
      const failures = await attempt(what, () => this.checkRetryAndParking(queue));
      await this.objects.remove(this.broker.maintenance, shared);
      if (failures.length === 0) passed.push(queue);
      results.push(...failures);
      if (failures.some(({ code }) => code === 'max-queues')) break;
    }
    if (passed.length > 0) {
      const steps = passed.some(({ parking }) => parking.length > 0) ? 'a retry and parking' : 'a retry';
      results.push(ok('canary', `A canary passed through ${steps} for ${formatNames('queue', passed)}.`));
    }
    const rest = queues.slice(MAX_TESTED_QUEUES);
    if (rest.length > 0) {
      const message = `Canaries for ${formatNames('queue', rest)}: only the first ${MAX_TESTED_QUEUES} queues are tested.`;
      results.push(unchecked('canary', message));
    }
    return results;
  }

  private async checkDelay(): Promise<void> {
    const { inbox } = this;
    const queue = durableQueue(inbox, { 'x-queue-type': 'classic' });
    await this.declare([queue, ...queueRouteTopology({ queue: inbox, exchange: inbox })]);
    await this.consume(inbox);
    await this.publishDelayed(canaryMessage(inbox), { kind: 'exchange', name: inbox });
    const delivery = await this.receive('a delay', inbox);
    delivery.ack();
    if (delivery.routingKey === CANARY_ROUTING_KEY) return;
    const message = `A delayed canary arrived with the routing key ${quote(delivery.routingKey)} instead of its own. A policy sets dead-letter-routing-key on the wait queues, so delayed messages are confirmed and then dropped or misrouted.`;
    const fix = 'Override it for the delay ladder with a higher-priority policy:';
    const command = setPolicyCommand(this.plan, ladderOverride(this.plan));
    throw new CanaryFailure(finding('canary', message, fix, command));
  }

  private async checkRetryAndParking({ name, type, parking }: QueuePlan): Promise<void> {
    const source = { exchange: '', routingKey: name, deadLetterKey: name, queue: name };
    const copy = copyForQueue(name, canaryMessage(''), source, {}).message;
    await this.declare([durableQueue(name, { 'x-queue-type': type === 'classic' ? type : 'quorum' })]);
    await this.whileConsuming(name, async () => {
      await this.publishDelayed(copy, { kind: 'queue', name });
      (await this.receive(`a retry for queue ${quote(name)}`, name)).ack();
    });

    const real = parking.find((step) => step.kind === 'queue');
    if (!real) return;
    const isQuorum = queueTypeOf(real) === 'quorum';
    const args = { 'x-queue-type': isQuorum ? 'quorum' : 'classic', ...(isQuorum && NO_DELIVERY_LIMIT) };
    await this.declare([durableQueue(real.name, { ...args, 'x-dead-letter-exchange': this.inbox })]);
    await this.publish({ ...copy, routingKey: this.objects.nameFor(real.name) });
    const reads = isQuorum ? PARKED_CANARY_READS : 1;
    await this.whileConsuming(real.name, () => this.readParked(real.name, reads));
  }

  private async readParked(parking: string, reads: number): Promise<void> {
    for (let done = 0; done < reads; done++) {
      const delivery = await this.receive(`parking in ${quote(parking)}`, parking, this.inbox);
      if (delivery.exchange === this.objects.nameFor(this.inbox)) {
        delivery.ack();
        const key = done > 0 ? 'delivery-limit' : 'message-ttl or max-length';
        const message = `A parked canary was dropped after it had been read ${done} times. A policy sets ${key} on queue ${quote(parking)}.`;
        const fix =
          "If it is an operator policy, ask the broker's administrator to exempt the queue. Otherwise override it with a higher-priority policy:";
        const command = setPolicyCommand(this.plan, queueOverride([parking]));
        throw new CanaryFailure(finding('policy', message, fix, command));
      }
      if (done + 1 < reads) delivery.requeue();
      else delivery.ack();
    }
  }

  private async publishDelayed(message: OutgoingMessage, target: Target): Promise<void> {
    const route = this.ladder.route(message, target, CANARY_DELAY);
    await this.declare(route.needs.flatMap((part) => part.build()));
    await this.publish({ ...route.message, exchange: this.objects.nameFor(route.message.exchange) });
  }

  private declare(topology: Topology): Promise<void> {
    return this.objects.declare(topology, this.broker.client, this.stop);
  }

  private publish(message: OutgoingMessage): Promise<void> {
    this.stop.throwIfAborted();
    return this.broker.client.publish({ message, bytes: message.content.length });
  }

  private consume(queue: string): Promise<Subscription> {
    const onDelivery = (delivery: Delivery): void => void this.received.push({ queue, delivery });
    return this.broker.client.consume({ queue: this.objects.nameFor(queue), prefetch: 1, onDelivery });
  }

  private async whileConsuming(queue: string, work: () => Promise<void>): Promise<void> {
    const subscription = await this.consume(queue);
    await work().finally(() => subscription.close());
  }

  private async receive(step: string, ...queues: string[]): Promise<Delivery> {
    const { client } = this.broker;
    const { timeout } = this.plan.settings.publish;
    const deadline = client.now() + timeout;
    for (; client.now() < deadline; await client.sleep(POLL_INTERVAL)) {
      this.stop.throwIfAborted();
      const index = this.received.findIndex(({ queue }) => queues.includes(queue));
      if (index >= 0) return this.received.splice(index, 1)[0]!.delivery;
    }
    const message = `A canary was confirmed, but did not pass through ${step} within publish.timeout (${timeout} ms).`;
    throw new CanaryFailure(finding('canary', message, LOOK_FOR_POLICY));
  }

  private resultsForError(what: string, error: unknown, missingQueues: number): CheckResult[] {
    if (error instanceof CanaryFailure) return [error.result];
    if (!(error instanceof RabbitError) || error.code === 'CONNECTION_FAILED') throw error;
    const { code, message } = error;
    const limit = parseQueueLimit(message);
    if (limit !== undefined) {
      const used = limit - this.objects.remaining.filter(({ kind }) => kind === 'queue').length;
      return [checkQueueLimit(this.plan, { limit, used }, missingQueues), canariesExceedQueueLimit(what)];
    }
    if (code === 'ACCESS_REFUSED' || message.includes('ACCESS_REFUSED')) {
      const question = `Canaries for ${what}: the user has no permission to create or use temporary queues.`;
      return [unchecked('canary', question, 'Pass the --url of a user who has that permission.')];
    }
    if (message.includes('x-match')) {
      const cause =
        'The broker refuses bindings with x-match: all-with-x, so it cannot delay messages or retries.';
      return [finding('product', cause, 'Use RabbitMQ 3.10 or later.')];
    }
    return [finding('canary', `Could not send a canary through ${what}. ${message}`, LOOK_FOR_POLICY)];
  }
}

const LOOK_FOR_POLICY = `Look for a policy on these queues, and read the broker's log. ${PASS_MANAGEMENT_URL}`;

export function canariesExceedQueueLimit(what: string = ALL_STEPS): CheckResult {
  const reason = `max-queues leaves no room for ${CANARY_QUEUES} temporary queues`;
  return unchecked('canary', `Canaries for ${what}: ${reason}.`);
}

function canaryMessage(exchange: string): OutgoingMessage {
  const properties = { headers: {}, deliveryMode: PERSISTENT };
  const content = Buffer.from('warren doctor');
  return { exchange, routingKey: CANARY_ROUTING_KEY, mandatory: true, content, properties };
}
