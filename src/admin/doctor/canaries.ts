import { copyForQueue } from '../../message/message-copy.js';
import { RabbitError } from '../../util/errors.js';
import { type OutgoingMessage, PERSISTENT, quote } from '../../message/message.js';
import { durableQueue, NO_DELIVERY_LIMIT, type Target, type Topology } from '../../topology/declaration.js';
import type { DelayLadder } from '../../topology/delay-ladder.js';
import { compilePlan, type Plan, type QueuePlan } from '../../topology/plan.js';
import type { Maintenance } from '../../transport/maintenance.js';
import type { Delivery, Subscription } from '../../transport/transport.js';
import type { BrokerCalls } from '../broker-calls.js';
import type { CanaryObjects } from './canary-objects.js';
import { typeOf } from './policy-match.js';
import { checkQueueLimit, queueLimitIn } from './queue-limit.js';
import { finding, listOf, ok, PASS_MANAGEMENT_URL, type Result, unchecked } from './results.js';
import { ladderShield, queueShield, shieldCommand } from './shield.js';

/** The most queues that the canaries have at one time. */
export const CANARY_QUEUES = 8;

/** Each takes three quorum queues, which are slow to create. */
const MOST_QUEUES_TRIED = 10;

/** How often a parked canary is read and given back. RabbitMQ 4's default delivery limit is 20. */
export const READINGS = 25;

const DELAY = 10;
const KEY = 'canary';
const POLL = 5;

/** A canary that went astray. */
class CanaryFailure extends Error {
  constructor(readonly result: Result) {
    super(result.message);
  }
}

/** Sends messages through private copies of the delay ladder, of the file's queues and of their parking queues. */
export class Canaries {
  private readonly ladder: DelayLadder;
  /** An exchange and its queue, which take the delayed canary and what a parking queue drops. */
  private readonly inbox: string;
  private readonly arrivals: { queue: string; delivery: Delivery }[] = [];

  constructor(
    private readonly plan: Plan,
    private readonly objects: CanaryObjects,
    private readonly broker: { readonly calls: BrokerCalls; readonly maintenance: Maintenance },
    private readonly stop: AbortSignal,
  ) {
    // With the file's precision, a canary could take an hour.
    this.ladder = compilePlan({ ...plan.settings, delays: { precision: 1 }, queues: [] }, '').ladder;
    this.inbox = plan.ladder.objects.name('inbox');
  }

  /** `missingQueues` is what the file still needs, in case the canaries run into the vhost's limit. */
  async send(missingQueues: number): Promise<Result[]> {
    const attempt = (what: string, work: () => Promise<void>): Promise<Result[]> =>
      work().then(
        () => [],
        (error: unknown) => this.explain(what, error, missingQueues),
      );
    const obstacles = await attempt('a delay, a retry and parking', () => this.throughDelay());
    if (obstacles.length > 0) return obstacles;

    const results = [ok('canary', 'A canary came through a delay.')];
    const queues = [...this.plan.queues.values()].filter(({ exclusive }) => !exclusive);
    const passed: QueuePlan[] = [];
    const shared = this.objects.remaining.length;
    for (const queue of queues.slice(0, MOST_QUEUES_TRIED)) {
      const what = `a retry and parking for queue ${quote(queue.name)}`;
      const failures = await attempt(what, () => this.throughRetryAndParking(queue));
      await this.objects.remove(this.broker.maintenance, shared);
      if (failures.length === 0) passed.push(queue);
      results.push(...failures);
      if (failures.some(({ code }) => code === 'max-queues')) break;
    }
    if (passed.length > 0) {
      const steps = passed.some(({ parking }) => parking.length > 0) ? 'a retry and parking' : 'a retry';
      results.push(ok('canary', `A canary came through ${steps} for ${listOf('queue', passed)}.`));
    }
    const rest = queues.slice(MOST_QUEUES_TRIED);
    if (rest.length > 0) {
      const message = `Canaries for ${listOf('queue', rest)}: only the first ${MOST_QUEUES_TRIED} queues get one.`;
      results.push(unchecked('canary', message));
    }
    return results;
  }

  private async throughDelay(): Promise<void> {
    const { inbox } = this;
    const queue = durableQueue(inbox, { 'x-queue-type': 'classic' });
    await this.declare([
      queue,
      {
        kind: 'exchange',
        name: inbox,
        type: 'fanout',
        durable: true,
        autoDelete: true,
        internal: false,
        arguments: {},
      },
      { kind: 'binding', source: inbox, destination: queue, routingKey: '', arguments: {} },
    ]);
    await this.consume(inbox);
    await this.delay(canary(inbox), { kind: 'exchange', name: inbox });
    const delivery = await this.receive('a delay', inbox);
    delivery.ack();
    if (delivery.routingKey === KEY) return;
    throw this.policyFailure(
      `A delayed canary arrived with the routing key ${quote(delivery.routingKey)} in place of its own. A policy sets dead-letter-routing-key on the wait queues, so a delayed publish is confirmed and then dropped or misrouted.`,
    );
  }

  private async throughRetryAndParking({ name, type, parking }: QueuePlan): Promise<void> {
    const copy = copyForQueue(
      name,
      canary(''),
      { exchange: '', routingKey: name, deadLetterKey: name, queue: name },
      {},
    ).message;
    await this.declare([durableQueue(name, { 'x-queue-type': type === 'classic' ? type : 'quorum' })]);
    await this.whileConsuming(name, async () => {
      await this.delay(copy, { kind: 'queue', name });
      (await this.receive(`a retry for queue ${quote(name)}`, name)).ack();
    });

    const real = parking.find((step) => step.kind === 'queue');
    if (!real) return;
    const isQuorum = typeOf(real.arguments) === 'quorum';
    const kind = isQuorum
      ? { 'x-queue-type': 'quorum', ...NO_DELIVERY_LIMIT }
      : { 'x-queue-type': 'classic' };
    await this.declare([durableQueue(real.name, { ...kind, 'x-dead-letter-exchange': this.inbox })]);
    await this.publish({ ...copy, routingKey: this.objects.nameFor(real.name) });
    await this.whileConsuming(real.name, () => this.readParked(real.name, isQuorum ? READINGS : 1));
  }

  private async readParked(parking: string, readings: number): Promise<void> {
    for (let done = 0; done < readings; done++) {
      const delivery = await this.receive(`parking in ${quote(parking)}`, parking, this.inbox);
      if (delivery.exchange === this.objects.nameFor(this.inbox)) {
        delivery.ack();
        const key = done > 0 ? 'delivery-limit' : 'message-ttl or max-length';
        throw this.policyFailure(
          `A parked canary was dropped after it had been read ${done} times. A policy sets ${key} on queue ${quote(parking)}.`,
          parking,
        );
      }
      if (done + 1 < readings) delivery.requeue();
      else delivery.ack();
    }
  }

  private async delay(message: OutgoingMessage, target: Target): Promise<void> {
    const route = this.ladder.route(message, target, DELAY);
    await this.declare(route.needs.flatMap((part) => part.build()));
    await this.publish({ ...route.message, exchange: this.objects.nameFor(route.message.exchange) });
  }

  private declare(topology: Topology): Promise<void> {
    return this.objects.declare(topology, this.broker.calls, this.stop);
  }

  private publish(message: OutgoingMessage): Promise<void> {
    this.stop.throwIfAborted();
    return this.broker.calls.publish({ message, bytes: message.content.length });
  }

  private consume(queue: string): Promise<Subscription> {
    const onDelivery = (delivery: Delivery): void => void this.arrivals.push({ queue, delivery });
    return this.broker.calls.consume({ queue: this.objects.nameFor(queue), prefetch: 1, onDelivery });
  }

  private async whileConsuming(queue: string, work: () => Promise<void>): Promise<void> {
    const subscription = await this.consume(queue);
    await work().finally(() => subscription.close());
  }

  private async receive(way: string, ...queues: string[]): Promise<Delivery> {
    const { calls } = this.broker;
    const { timeout } = this.plan.settings.publish;
    for (const deadline = calls.now() + timeout; calls.now() < deadline; await calls.pause(POLL)) {
      this.stop.throwIfAborted();
      const index = this.arrivals.findIndex(({ queue }) => queues.includes(queue));
      if (index >= 0) return this.arrivals.splice(index, 1)[0]!.delivery;
    }
    const message = `A canary was confirmed, but did not come through ${way} within publish.timeout (${timeout} ms).`;
    throw new CanaryFailure(finding('canary', message, LOOK_FURTHER));
  }

  private policyFailure(message: string, parking?: string): CanaryFailure {
    const shield = parking === undefined ? ladderShield(this.plan) : queueShield([parking]);
    const fix =
      parking === undefined
        ? 'Shield the delay ladder with a policy of higher priority:'
        : 'If it is an operator policy, only whoever runs the broker can lift it. Otherwise shield the queue with a policy of higher priority:';
    return new CanaryFailure(
      finding(parking === undefined ? 'canary' : 'policy', message, fix, shieldCommand(this.plan, shield)),
    );
  }

  private explain(what: string, error: unknown, missingQueues: number): Result[] {
    if (error instanceof CanaryFailure) return [error.result];
    if (!(error instanceof RabbitError) || error.code === 'CONNECTION_FAILED') throw error;
    const { code, message } = error;
    const limit = queueLimitIn(message);
    if (limit !== undefined) {
      const used = limit - this.objects.remaining.filter(({ kind }) => kind === 'queue').length;
      return [checkQueueLimit(this.plan, { limit, used }, missingQueues), noRoomForCanaries(what)];
    }
    if (code === 'ACCESS_REFUSED' || message.includes('ACCESS_REFUSED')) {
      const question = `Canaries through ${what}: the user may not create or use queues of its own.`;
      return [unchecked('canary', question, 'Run it again with the --url of a user who may.')];
    }
    if (message.includes('x-match')) {
      const cause =
        'The broker refuses bindings with x-match: all-with-x, so no message can be delayed, and no retry can wait in the broker.';
      return [finding('product', cause, 'Use RabbitMQ 3.10 or later.')];
    }
    return [finding('canary', `A canary could not be sent through ${what}. ${message}`, LOOK_FURTHER)];
  }
}

const LOOK_FURTHER = `Look for a policy on these queues, and read the broker's log. ${PASS_MANAGEMENT_URL}`;

export function noRoomForCanaries(what: string): Result {
  return unchecked(
    'canary',
    `Canaries through ${what}: max-queues leaves no room for their ${CANARY_QUEUES} queues.`,
  );
}

function canary(exchange: string): OutgoingMessage {
  const properties = { headers: {}, deliveryMode: PERSISTENT };
  return { exchange, routingKey: KEY, mandatory: true, content: Buffer.from('warren doctor'), properties };
}
