import type { DeadLetterTriage } from 'nestjs-warren';
import { Configuration } from '../../src/config/configuration.js';
import { RabbitError } from '../../src/util/errors.js';
import { sleep } from '../../src/util/async.js';
import { compilePlan } from '../../src/topology/plan.js';
import { App } from './app.js';
import type { Broker } from './broker.js';
import { configOf, type NamedQueue, orderKeyOf, resolveQueue, routingKeyTo } from './config.js';
import { Ledger } from './ledger.js';
import { AdminConnection } from './admin-steps.js';
import type { Program, Publish, Step } from './program.js';

const MOST_TRIES = 20;

/** Runs the instances of a program's app, and applies the program's steps to them. */
export class Deployment {
  readonly ledger = new Ledger();
  readonly queues: NamedQueue[];
  /** The running apps, oldest first. Steps act on the oldest. */
  readonly apps: App[] = [];
  private configuration: Configuration;
  private readonly cuts: Promise<void>[] = [];
  private published = 0;

  constructor(
    readonly broker: Broker,
    private readonly program: Program,
  ) {
    this.queues = program.queues.map((queue, index) => resolveQueue(queue, `${broker.name}.q${index}`));
    this.configuration = this.configure();
  }

  /** Starts the instances that are missing. One that fails to start is started again, as by a supervisor. */
  async start() {
    while (this.apps.length < (this.program.twoInstances ? 2 : 1)) {
      await this.untilDone(async () => {
        const app = new App(this.broker, this.configuration, this.queues, this.ledger);
        await app.start().catch(async (error) => {
          await this.stopApp(app);
          throw error;
        });
        this.apps.push(app);
      });
    }
  }

  async stop() {
    while (this.apps.length > 0) await this.stopApp(this.apps.shift()!);
  }

  /** Runs one step. A step may fail, for example during a cut, but only with one of the module's own errors. */
  async take(step: Step) {
    try {
      const messages = await this.perform(step);
      this.ledger.exercised.add(step.do);
      if (messages) this.ledger.exercised.add(`${step.do} with messages`);
    } catch (error) {
      if (!(error instanceof RabbitError)) throw error;
    }
  }

  /** Waits until the last cut has ended, and resumes all paused consumers. */
  async endFaults() {
    await Promise.all(this.cuts);
    for (const { runtime } of this.apps)
      for (const { name } of this.queues) await this.untilDone(() => runtime.consumers.resume(name));
  }

  async withAdmin<T>(work: (admin: AdminConnection) => Promise<T>) {
    const admin = new AdminConnection(this.broker, compilePlan(this.configuration.settings, 'admin'));
    try {
      await admin.open();
      return await work(admin);
    } finally {
      await admin.close();
    }
  }

  private async perform(step: Step): Promise<number | void> {
    const { consumers, admin } = this.apps[0]!.runtime;
    switch (step.do) {
      case 'publish':
        return this.publish(step);
      case 'wait':
        return sleep(this.broker.clock, step.time);
      case 'cut':
        return void this.cuts.push(this.cut(step.after, step.downtime));
      case 'restart':
        return this.stopApp(this.apps.shift()!).then(() => this.start());
      case 'drain':
        return consumers.drain();
      case 'pause':
      case 'resume':
        return consumers[step.do](this.queueAt(step.queue).name);
      case 'replay':
        return replayTwice(admin.deadLetters(this.queueAt(step.queue).name));
      case 'list':
        return lookTwice(admin.deadLetters(this.queueAt(step.queue).name));
      case 'migrate':
        return this.migrate(this.queueAt(step.queue));
    }
  }

  private async publish(step: Publish) {
    const target = step.queue === undefined ? undefined : this.queueAt(step.queue);
    const { publisher } = this.apps[0]!.runtime;
    const send = async () => {
      const messageId = `m${++this.published}`;
      const key = step.key ?? messageId;
      const queues = target ? [target] : this.queues;
      const entries = queues.map((queue) =>
        this.ledger.add(messageId, queue.name, orderKeyOf(queue, key), step),
      );
      await publisher.publish(
        this.broker.name,
        routingKeyTo(target),
        { key },
        {
          messageId,
          delay: step.delay,
          partitionKey: queues.some(({ partitions }) => partitions) ? key : undefined,
        },
      );
      for (const entry of entries) {
        entry.confirmed = true;
        entry.times.confirmed = this.ledger.tick();
      }
      if (step.delay) this.ledger.exercised.add('delay');
    };
    const sends = Array.from({ length: step.count ?? 1 }, send);
    await Promise.allSettled(sends);
    await Promise.all(sends);
  }

  private async cut(after?: number, downtime = 0) {
    if (after) await sleep(this.broker.clock, after);
    this.broker.cut(downtime);
    await sleep(this.broker.clock, downtime + 1);
  }

  /** Migrates a queue to another type or number of partitions. On failure it does what the command advises: raise a limit, and run it again. */
  private async migrate(queue: NamedQueue) {
    const { live } = this.program;
    if (queue.autoDelete || queue.type === 'stream' || (queue.partitions && !live))
      throw new RabbitError('REFUSED', 'It cannot be migrated.');
    const index = this.queues.indexOf(queue);
    const change = (changes: Partial<NamedQueue>) => {
      this.queues[index] = resolveQueue({ ...this.queues[index], ...changes }, queue.name);
      this.configuration = this.configure();
    };
    if (!live) await this.stop();
    change(
      queue.partitions
        ? { partitions: (queue.partitions * 2) % 7 }
        : { type: queue.type ? undefined : 'quorum' },
    );
    const moved = await this.untilDone(() =>
      this.withAdmin((admin) => (live ? admin.migrateLive(queue.name) : admin.migrate(queue.name))).catch(
        (error) => {
          if (error.code === 'REFUSED' && queue.maxLength) change({ maxLength: 100 });
          throw error;
        },
      ),
    );
    // A rolling deployment follows, because the invariants judge each message by the queue's present options.
    for (let left = this.apps.length; left > 0; left--) await this.perform({ do: 'restart' });
    await this.start();
    if (live && moved) this.ledger.exercised.add('live migration with messages');
    return moved;
  }

  private async stopApp(app: App) {
    const isServed = (name: string) => this.apps.some((other) => other.consumer(name).state === 'running');
    const unserved = this.queues.filter(({ name }) => !isServed(name));
    await app.runtime.close();
    // After a cut, the queue was without consumers even if another app has subscribed since.
    const cut = this.queues.filter(({ name }) => app.interrupted.has(name));
    for (const { name } of [...unserved, ...cut])
      for (const entry of this.ledger.of(name)) entry.lostConsumers = true;
  }

  /** Repeats `work` until it succeeds. If it never does, throws a plain Error, which fails the run. */
  private async untilDone<T>(work: () => Promise<T>): Promise<T> {
    for (let tries = 1; ; tries++) {
      try {
        return await work();
      } catch (error) {
        if (!(error instanceof RabbitError)) throw error;
        if (tries === MOST_TRIES) throw new Error(`Progress: it keeps failing: ${error.message}`);
        await sleep(this.broker.clock, 100);
      }
    }
  }

  private queueAt(index: number) {
    return this.queues[index % this.queues.length]!;
  }

  private configure() {
    const { name, url } = this.broker;
    return Configuration.load({
      config: { ...configOf(name, this.queues, this.program), connection: { url } },
    });
  }
}

/** Two people start a replay, and the first stops it after one page. */
async function replayTwice(parked: DeadLetterTriage) {
  const stop = new AbortController();
  const [{ count }, replayed] = await Promise.all([
    parked.run('replay', {}, { signal: stop.signal, onProgress: () => stop.abort() }),
    parked.replay(),
  ]);
  return count + replayed;
}

async function lookTwice(parked: DeadLetterTriage) {
  const [, listed] = await Promise.all([parked.groups({}, { maxRead: 1 }), parked.list()]);
  return listed.length;
}
