import type { Channel } from 'amqplib';
import {
  type Declaration,
  existenceCheck,
  type OptionalSteps,
  type Topology,
} from '../../topology/declaration.js';
import { failedDeclaration, unresponsiveQueue } from '../../transport/broker-errors.js';
import { deferred, ignore, sharedAbortController, unlessAborted } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import type { RabbitError } from '../../util/errors.js';
import { closeChannel, type Connection } from '../connection/connection.js';
import type { NewQuorumQueues } from './new-quorum-queues.js';

type Step = Exclude<Declaration, OptionalSteps>;

/** Called when the broker is slow to answer a declaration or check of a queue. The step keeps waiting. */
export type OnUnresponsive = (error: RabbitError) => void;

/** Called for each declaration that the broker has answered, whether it succeeded or failed. */
export type OnAnswer = (step: Declaration) => void;

export interface DeclareHooks {
  readonly onAnswer?: OnAnswer;
  readonly onUnresponsive?: OnUnresponsive;
  /** True if these steps have succeeded before. Their bindings are then postponed while the broker is stalled. */
  readonly isRepeat?: boolean;
}

/** A slow declaration releases the lock after this many milliseconds, so that the next one can start. */
const LOCK_TIMEOUT = 100;
const UNRESPONSIVE_AFTER = 2000;

/**
 * Declares topology on one connection, one step at a time, and opens a new channel after each channel error.
 *
 * A step can block its channel for a minute: any call for a classic queue whose node is down, or any binding while the
 * cluster's metadata store has no leader. So after a short wait the next step starts on another channel. Steps for the
 * same queue never overlap.
 */
export class Declarer {
  private idleChannel: Channel | undefined;
  private lock: Promise<void> = Promise.resolve();
  /** The latest unanswered declaration or check for each queue name. */
  private readonly queueSteps = new Map<string, Promise<void>>();
  /** Exchange and binding steps that are unanswered for too long. While any exist, the broker counts as stalled. */
  private readonly stalledSteps = new Set<Promise<void>>();
  private stall = sharedAbortController();

  constructor(
    private readonly connection: Connection,
    private readonly newQueues: NewQuorumQueues,
  ) {}

  /** Declares the steps in order, and rejects at the first required step that fails. */
  async declare(topology: Topology, hooks: DeclareHooks = {}): Promise<void> {
    for (const step of topology) {
      if (step.kind === 'optional')
        await this.declare(step.steps, { ...hooks, onUnresponsive: ignore }).catch(ignore);
      else await this.runStep(step, hooks).finally(() => this.connection.alive && hooks.onAnswer?.(step));
    }
  }

  /** Waits for `work`, but resolves early if the broker stalls. The work then continues in the background. */
  async unlessStalled(work: Promise<void>): Promise<void> {
    const { signal } = this.stall;
    await unlessAborted(work, signal).catch((error: unknown) => {
      if (error !== signal.reason) throw error;
    });
  }

  private runStep(step: Step, { onUnresponsive = ignore, isRepeat }: DeclareHooks): Promise<void> {
    const target = step.kind === 'check' ? step.target : step;
    if (target.kind !== 'queue')
      return this.runNonQueueStep(step, isRepeat === true && step.kind === 'binding');

    const { name } = target;
    const answer = (this.queueSteps.get(name) ?? Promise.resolve())
      .catch(ignore)
      .then(() => this.acquireLock())
      .then((releaseLock) =>
        this.sendWithTimers(step, releaseLock, () => onUnresponsive(unresponsiveQueue(name))),
      );
    this.queueSteps.set(name, answer);
    return answer.finally(() => this.queueSteps.get(name) === answer && this.queueSteps.delete(name));
  }

  private async runNonQueueStep(step: Step, canWait: boolean): Promise<void> {
    const releaseLock = await this.acquireLock();
    if (canWait && this.stalledSteps.size > 0) {
      // Sending this binding while the broker is stalled would only block one more channel.
      releaseLock();
      await Promise.allSettled(this.stalledSteps);
      return this.runNonQueueStep(step, canWait);
    }
    const answer: Promise<void> = this.sendWithTimers(step, releaseLock, () => {
      this.stalledSteps.add(answer);
      this.stall.abort();
    }).finally(() => {
      if (this.stalledSteps.delete(answer) && this.stalledSteps.size === 0)
        this.stall = sharedAbortController();
    });
    return answer;
  }

  private async acquireLock(): Promise<() => void> {
    const [previous, released] = [this.lock, deferred()];
    this.lock = released.promise;
    await previous;
    return released.resolve;
  }

  private sendWithTimers(step: Step, releaseLock: () => void, onUnresponsive: () => void): Promise<void> {
    const timers: (() => void)[] = [];
    const sent = (): void => {
      timers.push(systemClock.after(LOCK_TIMEOUT, releaseLock));
      timers.push(systemClock.after(UNRESPONSIVE_AFTER, onUnresponsive));
    };
    return this.sendTrackingNewQueue(step, sent).finally(() => {
      for (const cancel of timers) cancel();
      releaseLock();
    });
  }

  /** `queue.declare` does not say whether it created the queue, so check first whether a quorum queue exists. */
  private async sendTrackingNewQueue(step: Step, onSent: () => void): Promise<void> {
    if (step.kind !== 'queue' || step.arguments['x-queue-type'] !== 'quorum') return this.send(step, onSent);
    const declare = (): Promise<void> => this.send(step, ignore);
    await this.send(existenceCheck(step), onSent).then(declare, () =>
      this.newQueues.create(step.name, this.connection, declare),
    );
  }

  private async send(step: Step, onSent: () => void): Promise<void> {
    const { connection } = this;
    const wasAlive = connection.alive;
    let channel = this.idleChannel;
    this.idleChannel = undefined;
    try {
      channel ??= await connection.openChannel();
      onSent();
      await sendDeclaration(channel, step);
    } catch (failure) {
      if (channel) void closeChannel(channel);
      // For some errors, such as an unknown exchange type, the broker closes the connection and gives its reason there.
      throw failedDeclaration(step, wasAlive && connection.refusal ? connection.closeError : failure);
    }
    this.releaseChannel(channel);
  }

  private releaseChannel(channel: Channel): void {
    if (this.idleChannel) void closeChannel(channel);
    else this.idleChannel = channel;
  }
}

export function sendDeclaration(channel: Channel, step: Step): Promise<unknown> {
  switch (step.kind) {
    case 'exchange':
      return channel.assertExchange(step.name, step.type, step);
    case 'queue':
      return channel.assertQueue(step.name, step);
    case 'check':
      return step.target.kind === 'queue'
        ? channel.checkQueue(step.target.name)
        : channel.checkExchange(step.target.name);
    case 'binding':
      return step.destination.kind === 'queue'
        ? channel.bindQueue(step.destination.name, step.source, step.routingKey, step.arguments)
        : channel.bindExchange(step.destination.name, step.source, step.routingKey, step.arguments);
  }
}
