import type { Channel } from 'amqplib';
import { systemClock } from '../message/clock.js';
import type { RabbitError } from '../message/errors.js';
import { deferred, ignore, sharedAbort, unlessAborted } from '../message/waiting.js';
import { check, type Declaration, type OptionalSteps, type Topology } from '../topology/declaration.js';
import type { NewQueues } from './new-queues.js';
import { failedDeclaration, silentQueue } from './refusals.js';
import { closeChannel, type Session } from './session.js';

type Step = Exclude<Declaration, OptionalSteps>;

/** Hears that the broker has said nothing of a queue for long. The step goes on waiting. */
export type OnSilence = (error: RabbitError) => void;

/** Hears of each step that the broker has answered, with a yes or a no. */
export type OnAnswer = (step: Declaration) => void;

export interface DeclareHooks {
  readonly onAnswer?: OnAnswer;
  readonly onSilence?: OnSilence;
  /** These steps have succeeded before, so their bindings can wait while the broker is stalled. */
  readonly isRepeat?: boolean;
}

/** A step keeps the turn for this long, and is called silent after that long. */
const KEEPS_TURN = 100;
const SILENT_AFTER = 2000;

/**
 * Declares on one session, a step at a time, on a channel that is opened again after each refusal.
 *
 * A step can hold its channel for a minute: a question about a classic queue whose node is down, or any binding
 * while the cluster's metadata store has no working leader. So a slow step soon lets the next one pass on another
 * channel, and a queue gets one question at a time.
 */
export class Declarer {
  private idle: Channel | undefined;
  private turn: Promise<void> = Promise.resolve();
  /** The last question about each queue, until it is answered. */
  private readonly questions = new Map<string, Promise<void>>();
  /** The silent steps that are about no queue. While there are any, the broker is stalled. */
  private readonly hanging = new Set<Promise<void>>();
  private stall = sharedAbort();

  constructor(
    private readonly session: Session,
    private readonly newQueues: NewQueues,
  ) {}

  /** Stops at the first step that fails. */
  async declare(topology: Topology, hooks: DeclareHooks = {}): Promise<void> {
    for (const step of topology) {
      if (step.kind === 'optional')
        await this.declare(step.steps, { ...hooks, onSilence: ignore }).catch(ignore);
      else await this.take(step, hooks).finally(() => this.session.alive && hooks.onAnswer?.(step));
    }
  }

  /** Waits for `work`, but only until the broker is stalled. Then it goes on in the background. */
  async unlessStalled(work: Promise<void>): Promise<void> {
    const { signal } = this.stall;
    await unlessAborted(work, signal).catch((error: unknown) => {
      if (error !== signal.reason) throw error;
    });
  }

  private take(step: Step, { onSilence = ignore, isRepeat }: DeclareHooks): Promise<void> {
    const target = step.kind === 'check' ? step.target : step;
    if (target.kind !== 'queue') return this.change(step, isRepeat === true && step.kind === 'binding');

    const { name } = target;
    const answer = (this.questions.get(name) ?? Promise.resolve())
      .catch(ignore)
      .then(() => this.nextTurn())
      .then((passTurn) => this.ask(step, passTurn, () => onSilence(silentQueue(name))));
    this.questions.set(name, answer);
    return answer.finally(() => this.questions.get(name) === answer && this.questions.delete(name));
  }

  private async change(step: Step, canWait: boolean): Promise<void> {
    const passTurn = await this.nextTurn();
    if (canWait && this.hanging.size > 0) {
      // Sent now, it would only tie up one more channel.
      passTurn();
      await Promise.allSettled(this.hanging);
      return this.change(step, canWait);
    }
    const answer: Promise<void> = this.ask(step, passTurn, () => {
      this.hanging.add(answer);
      this.stall.abort();
    }).finally(() => {
      if (this.hanging.delete(answer) && this.hanging.size === 0) this.stall = sharedAbort();
    });
    return answer;
  }

  /** Resolves to the function that passes the turn on. */
  private async nextTurn(): Promise<() => void> {
    const [previous, passed] = [this.turn, deferred()];
    this.turn = passed.promise;
    await previous;
    return passed.resolve;
  }

  private ask(step: Step, passTurn: () => void, onSilence: () => void): Promise<void> {
    const timers: (() => void)[] = [];
    const sent = (): unknown =>
      timers.push(systemClock.after(KEEPS_TURN, passTurn), systemClock.after(SILENT_AFTER, onSilence));
    return this.performNoting(step, sent).finally(() => {
      for (const cancel of timers) cancel();
      passTurn();
    });
  }

  /** The answer to a declaration does not say whether it made the queue, so a quorum queue is looked for first. */
  private async performNoting(step: Step, onSent: () => void): Promise<void> {
    if (step.kind !== 'queue' || step.arguments['x-queue-type'] !== 'quorum')
      return this.perform(step, onSent);
    const declare = (): Promise<void> => this.perform(step, ignore);
    await this.perform(check(step), onSent).then(declare, () =>
      this.newQueues.make(step.name, this.session, declare),
    );
  }

  private async perform(step: Step, onSent: () => void): Promise<void> {
    const { session } = this;
    const wasAlive = session.alive;
    let channel = this.idle;
    this.idle = undefined;
    try {
      channel ??= await session.openChannel();
      onSent();
      await send(channel, step);
    } catch (failure) {
      if (channel) void closeChannel(channel);
      // For some declarations, such as an unknown exchange type, the broker closes the whole connection.
      throw failedDeclaration(step, wasAlive && session.refusal ? session.endedBy : failure);
    }
    this.keep(channel);
  }

  private keep(channel: Channel): void {
    if (this.idle) void closeChannel(channel);
    else this.idle = channel;
  }
}

export function send(channel: Channel, step: Step): Promise<unknown> {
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
