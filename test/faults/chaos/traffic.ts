import { setTimeout as sleep } from 'node:timers/promises';
import type { RabbitConfig } from 'nestjs-warren';
import { onTestFinished } from 'vitest';
import { deferred } from '../../../src/message/waiting.js';
import type { Broker } from '../../../tools/broker/launcher.js';
import { observe, testConfig, unique } from '../../support/index.js';
import { isMissing } from './audit.js';
import { Ledger } from './ledger.js';
import { Member } from './member.js';
import { ordersFrom } from './orders.js';
import { QUEUES, RETRY_DELAYS, type Entry, type Order, type Role } from './protocol.js';

const TICK = 20;
/** Calls that one producer has open at most. */
const WINDOW = 50;
/** Producers wait while this many messages are ready for consumers, so a slow machine builds no backlog. */
const MOST_AHEAD = 200;
/** With no progress for this long, the wait is over. The broker itself retries a dead letter within 6 minutes. */
export const PATIENCE = 400_000;

export interface TrafficOptions {
  seed: number;
  /** Messages a second, at most. */
  rate: number;
  /** One list of nodes for each app. */
  producers: string[][];
  consumers: string[][];
  /** The type of the queue `second`, and of that for requests. `first` is a quorum queue. */
  secondType: 'classic' | 'quorum';
  consumerRole?: Role;
}

function configFor(urls: string[], type: TrafficOptions['secondType']): RabbitConfig {
  const bound = (routingKey: string) => ({ bindings: [{ exchange: 'orders', routingKey }] });
  const retry = { delays: RETRY_DELAYS };
  return testConfig({
    connection: { urls, connectTimeout: '2m' },
    exchanges: { orders: {} },
    queues: {
      first: { type: 'quorum', retry, ...bound('first') },
      second: { type, retry, ...bound('second') },
      requests: { type, ...bound('requests') },
    },
  });
}

/** Producers and consumers in processes of their own, a steady flow between them, and its ledger. */
export class Traffic {
  readonly ledger = new Ledger();
  readonly producers: Member[];
  readonly consumers: Member[];
  readonly members: Member[];
  /** Past this many messages the flow pauses, but for a trickle while something is awaited. */
  limit = 0;
  private readonly orders: Generator<Order, never>;
  private readonly unseen = new Set<number>();
  private turn = 0;
  private waits = 0;

  constructor(private readonly options: TrafficOptions) {
    const { seed, producers, consumers, secondType, consumerRole = 'consumer' } = options;
    const member = (name: string, role: Role) => (urls: string[], index: number) =>
      new Member(`${name}-${index + 1}`, role, configFor(urls, secondType), this.ledger);
    this.producers = producers.map(member('producer', 'producer'));
    this.consumers = consumers.map(member('consumer', consumerRole));
    this.members = [...this.producers, ...this.consumers];
    this.orders = ordersFrom(seed);
    this.ledger.on('entry', (entry) => this.track(entry));
  }

  async start() {
    await Promise.all(this.members.map((member) => member.start()));
    const perTick = Math.ceil((this.options.rate * TICK) / 1000);
    const timer = setInterval(() => this.flow(perTick), TICK);
    onTestFinished(() => clearInterval(timer));
  }

  /** Has each producer send some at once, whatever holds the flow back. */
  burst(count: number, overrides: Partial<Order> = {}) {
    for (const producer of this.producers.filter(({ isReady }) => isReady)) {
      for (let sent = 0; sent < count; sent++) producer.give({ ...this.orders.next().value, ...overrides });
    }
  }

  /** Resolves in the very turn in which a matching entry is read. */
  async next(what: string, matches: (entry: Entry) => boolean) {
    const { promise, resolve, reject } = deferred<Entry>();
    const listener = (entry: Entry) => {
      if (matches(entry)) resolve(entry);
    };
    const timer = setTimeout(
      () => reject(new Error(`Still waiting for ${what}.${this.lastWords()}`)),
      PATIENCE,
    );
    this.ledger.on('entry', listener);
    this.waits++;
    return promise.finally(() => {
      this.waits--;
      clearTimeout(timer);
      this.ledger.off('entry', listener);
    });
  }

  /** Lets messages flow until this many are sent. */
  async reach(count: number) {
    this.limit = count;
    while (this.ledger.sentCount < count) await this.next('a publish', ({ type }) => type === 'sent');
  }

  /**
   * The milliseconds until, of the messages sent from now on, each producer has had one confirmed, and each
   * consumer has had one from each of its queues.
   */
  async recovery() {
    const since = Date.now();
    const firstId = this.orders.next().value.id;
    const awaited = new Set([
      ...this.producers.map(({ process }) => process),
      ...this.consumers.flatMap(({ process }) => [...QUEUES, 'requests'].map((key) => `${process} ${key}`)),
    ]);
    this.burst(10);
    const last = await this.next('recovery', (entry) => {
      if (!('id' in entry) || entry.id < firstId) return false;
      if (entry.type === 'settled' && entry.outcome === 'confirmed') awaited.delete(entry.by);
      if (entry.type === 'arrived') awaited.delete(`${entry.by} ${entry.queue}`);
      return awaited.size === 0;
    }).catch((cause: unknown) => {
      throw new Error(`These never recovered: ${[...awaited].join(', ')}`, { cause });
    });
    return last.at - since;
  }

  /**
   * Sends what is left of `count`, and waits until all is accounted for and the broker holds nothing more, or
   * until nothing has happened for `patience`.
   */
  async finish(count: number, broker: Broker, patience = PATIENCE) {
    const { ledger } = this;
    this.limit = count;
    const parking = await (await observe(broker.url)).channel();
    for (const key of [...QUEUES, 'requests']) {
      const take = (content?: Buffer) => content && ledger.addParked(JSON.parse(content.toString()));
      await parking.consume(unique(`${key}.dlq`), (message) => take(message?.content), { noAck: true });
    }
    const isOver = async () =>
      ledger.sentCount >= count &&
      this.producers.every(({ busy }) => busy === 0) &&
      !ledger.accounts().some(isMissing) &&
      (await isEmpty(broker));
    while (!(await isOver()) && Date.now() - ledger.lastEntryAt < patience) await sleep(250);
  }

  lastWords() {
    return this.members.map(({ name, lastWords }) => `\n--- ${name}\n${lastWords}`).join('');
  }

  private flow(count: number) {
    for (let given = 0; given < count && this.unseen.size < MOST_AHEAD; given++) {
      const isTrickle = given === 0 && this.waits > 0;
      if (this.ledger.sentCount + given >= this.limit && !isTrickle) return;
      const producer = this.producers[this.turn++ % this.producers.length]!;
      if (producer.isReady && producer.busy < WINDOW) producer.give(this.orders.next().value);
    }
  }

  private track(entry: Entry) {
    if (entry.type === 'arrived') this.unseen.delete(entry.id);
    if (entry.type !== 'settled' || entry.outcome !== 'confirmed') return;
    const { sent, runs } = this.ledger.account(entry.id);
    if (runs.length === 0 && sent?.order.delay === 0) this.unseen.add(entry.id);
  }
}

/** The count includes what is unacked, and what a wait queue has yet to hand on. */
async function isEmpty(broker: Broker) {
  const counts = await broker.ctl('list_queues', 'name', 'messages', '--no-table-headers');
  return counts.split('\n').every((line) => !/\t[1-9]/.test(line) || line.includes('.dlq\t'));
}
