import { setTimeout as sleep } from 'node:timers/promises';
import type { RabbitConfig } from 'nestjs-warren';
import { onTestFinished } from 'vitest';
import { deferred } from '../../../src/util/async.js';
import type { Broker } from '../../../tools/broker/launcher.js';
import { testConfig } from '../../support/index.js';
import { IDLE_TIMEOUT, waitForLateMessages, type WaitOptions } from './late-messages.js';
import { Ledger } from './ledger.js';
import { AppProcess } from './app-process.js';
import { messagesFrom } from './messages.js';
import { QUEUES, RETRY_DELAYS, type Entry, type TestMessage, type Role } from './protocol.js';

const TICK = 20;
const IN_FLIGHT = 200;
/** After a fault, the delay ladder can hold messages for minutes. Producers pause once this many are unfinished. */
const MAX_UNFINISHED = 150_000;

export interface TrafficOptions {
  seed: number;
  /** The maximum number of messages per second. */
  rate: number;
  /**
   * Producers pause while this many messages are ready for consumers, so that no backlog builds up on a slow
   * machine. A producer has at most a quarter as many calls pending, and a consumer's prefetch is a tenth of it.
   */
  inFlight?: number;
  heartbeat?: number;
  /** For each producer, the URLs of the nodes that it connects to. */
  producers: string[][];
  consumers: string[][];
  /** The type of the queues `second` and `requests`. The queue `first` is always a quorum queue. */
  secondType: 'classic' | 'quorum';
  consumerRole?: Role;
}

function configFor(urls: string[], options: TrafficOptions): RabbitConfig {
  const { secondType: type, inFlight = IN_FLIGHT, heartbeat } = options;
  const bound = (routingKey: string) => ({ bindings: [{ exchange: 'orders', routingKey }] });
  const retry = { delays: RETRY_DELAYS };
  return testConfig({
    connection: { urls, heartbeat, connectTimeout: '2m' },
    defaults: { prefetch: Math.ceil(inFlight / 10) },
    exchanges: { orders: {} },
    queues: {
      first: { type: 'quorum', retry, ...bound('first') },
      second: { type, retry, ...bound('second') },
      requests: { type, ...bound('requests') },
    },
  });
}

/** Runs producer and consumer processes, keeps a steady flow of messages between them, and records it in a ledger. */
export class Traffic {
  readonly ledger = new Ledger();
  readonly producers: AppProcess[];
  readonly consumers: AppProcess[];
  readonly apps: AppProcess[];
  /** Sending pauses after this many messages. While `next` is waiting, one message per tick is still sent. */
  limit = 0;
  isStopped = false;
  private readonly messages: Generator<TestMessage, never>;
  private readonly unseen = new Set<number>();
  private turn = 0;
  private waits = 0;

  constructor(private readonly options: TrafficOptions) {
    const { seed, producers, consumers, consumerRole = 'consumer' } = options;
    const app = (name: string, role: Role) => (urls: string[], index: number) =>
      new AppProcess(`${name}-${index + 1}`, role, configFor(urls, options), this.ledger);
    this.producers = producers.map(app('producer', 'producer'));
    this.consumers = consumers.map(app('consumer', consumerRole));
    this.apps = [...this.producers, ...this.consumers];
    this.messages = messagesFrom(seed);
    this.ledger.on('entry', (entry) => this.track(entry));
  }

  async start() {
    await Promise.all(this.apps.map((app) => app.start()));
    const perTick = Math.ceil((this.options.rate * TICK) / 1000);
    const timer = setInterval(() => this.flow(perTick), TICK);
    onTestFinished(() => clearInterval(timer));
  }

  /** Stops the steady flow. Bursts, and the few messages that detect recovery from a fault, are still sent. */
  stop() {
    this.isStopped = true;
  }

  /** Makes each producer send `count` messages at once, even while the steady flow is paused. */
  burst(count: number, overrides: Partial<TestMessage> = {}) {
    for (const producer of this.producers.filter(({ isReady }) => isReady)) {
      for (let sent = 0; sent < count; sent++) producer.send({ ...this.messages.next().value, ...overrides });
    }
  }

  /** Waits for the next ledger entry that matches, and resolves in the event loop turn that reads it. */
  async next(what: string, matches: (entry: Entry) => boolean) {
    const { promise, resolve, reject } = deferred<Entry>();
    const listener = (entry: Entry) => {
      if (matches(entry)) resolve(entry);
    };
    const timer = setTimeout(
      () => reject(new Error(`Still waiting for ${what}.${this.recentOutput()}`)),
      IDLE_TIMEOUT,
    );
    this.ledger.on('entry', listener);
    this.waits++;
    return promise.finally(() => {
      this.waits--;
      clearTimeout(timer);
      this.ledger.off('entry', listener);
    });
  }

  /** Lets messages flow until this many are sent, or until `stop`. */
  async reach(count: number) {
    this.limit = count;
    while (this.ledger.sentCount < count && !this.isStopped) {
      const step = Math.min(count, this.ledger.sentCount + 1000);
      await this.next('publishes', () => this.ledger.sentCount >= step || this.isStopped);
    }
  }

  /**
   * Measures the recovery time: how long until each producer has a new message confirmed, and each consumer has
   * received a new message from each of its queues.
   */
  async recovery() {
    const since = Date.now();
    const firstId = this.messages.next().value.id;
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

  /** Stops sending, and waits for pending calls and late messages. Returns what the broker still holds afterwards. */
  async finish(broker: Broker, options?: WaitOptions) {
    this.stop();
    const isCalling = () => this.producers.some(({ isReady, busy }) => isReady && busy > 0);
    while (isCalling() && Date.now() - this.ledger.lastEntryAt < IDLE_TIMEOUT) await sleep(100);
    return waitForLateMessages(this.ledger, broker, options);
  }

  recentOutput() {
    return this.apps.map(({ name, recentOutput }) => `\n--- ${name}\n${recentOutput}`).join('');
  }

  private flow(count: number) {
    const { ledger } = this;
    const { inFlight = IN_FLIGHT } = this.options;
    const isPaused = this.isStopped || ledger.unfinished.size >= MAX_UNFINISHED;
    for (let given = 0; given < count && this.unseen.size < inFlight; given++) {
      const isTrickle = given === 0 && this.waits > 0;
      if ((isPaused || ledger.sentCount + given >= this.limit) && !isTrickle) return;
      const producer = this.producers[this.turn++ % this.producers.length]!;
      if (producer.isReady && producer.busy < inFlight / 4) producer.send(this.messages.next().value);
    }
  }

  private track(entry: Entry) {
    if (entry.type === 'arrived') this.unseen.delete(entry.id);
    if (entry.type !== 'settled' || entry.outcome !== 'confirmed') return;
    const { arrivedAt, delay } = this.ledger.record(entry.id);
    if (arrivedAt === undefined && delay === 0) this.unseen.add(entry.id);
  }
}
