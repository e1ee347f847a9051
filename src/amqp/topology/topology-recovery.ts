import {
  type Declaration,
  existenceCheck,
  type Target,
  targetOfStep,
  type Topology,
} from '../../topology/declaration.js';
import { queueFedBy } from '../../topology/partitions.js';
import { MismatchedQueues } from '../../transport/mismatched-queues.js';
import { backoff, ignore, sleep } from '../../util/async.js';
import { systemClock } from '../../util/clock.js';
import type { RabbitError } from '../../util/errors.js';
import type { Connection } from '../connection/connection.js';
import { type ConnectionWaiter, isTopologyMismatch } from '../connection/connection-waiter.js';
import { type DeclareHooks, Declarer, type OnAnswer, type OnUnresponsive } from './declarer.js';
import type { NewQuorumQueues } from './new-quorum-queues.js';

export interface RecoveryListener {
  readonly failed: (error: RabbitError) => void;
  /** Called during start-up with the reason why declaring the topology is taking long. */
  readonly waiting: OnUnresponsive;
  readonly answered: OnAnswer;
}

interface FailedStep {
  readonly step: Declaration;
  readonly error: RabbitError;
}

/**
 * Declares the topology at start-up and after each reconnect. It uses the consumer connection, because the broker never
 * blocks that one, and exclusive queues must belong to the connection that consumes them.
 */
export class TopologyRecovery {
  private readonly declarers = new WeakMap<Connection, Declarer>();
  private hasDeclaredAll = false;

  constructor(
    private readonly connections: ConnectionWaiter,
    private readonly newQueues: NewQuorumQueues,
    private readonly closing: AbortSignal,
    private readonly listener: RecoveryListener,
  ) {}

  /**
   * Declares the whole topology on a new connection, and keeps retrying the steps that fail. At start-up, it resolves
   * only once every step has succeeded. After a reconnect, it resolves once each step was tried or the broker stalls,
   * so that one broken queue does not keep the app down.
   */
  async restore(connection: Connection, topology: Topology): Promise<void> {
    const tried = this.declareEach(connection, topology);
    const retried = tried.then((failed) => this.retryFailed(connection, failed));
    await (this.hasDeclaredAll ? this.declarerOf(connection).unlessStalled(tried.then(ignore)) : retried);
    // Wait until new quorum queues are on disk, because other apps may publish to them too.
    await this.newQueues.save(connection).catch(ignore);
    this.hasDeclaredAll ||= connection.alive;
  }

  declare(topology: Topology, hooks: DeclareHooks = {}, signal?: AbortSignal): Promise<void> {
    return this.connections.run((connection) => this.declarerOf(connection).declare(topology, hooks), signal);
  }

  /** Declares topology that was declared before. If the broker stalls, resolves and continues in the background. */
  redeclare(topology: Topology, onUnresponsive?: OnUnresponsive, signal?: AbortSignal): Promise<void> {
    return this.connections.run((connection) => {
      const declarer = this.declarerOf(connection);
      return declarer.unlessStalled(declarer.declare(topology, { onUnresponsive, isRepeat: true }));
    }, signal);
  }

  private async retryFailed(connection: Connection, firstFailed: FailedStep[]): Promise<void> {
    let failed = firstFailed;
    const toReport = failed.find(({ error }) => connection.alive || isTopologyMismatch(error));
    if (toReport) this.listener.failed(toReport.error);
    for (let round = 1; failed.length > 0 && connection.alive && !this.closing.aborted; round++) {
      await sleep(systemClock, backoff(round), this.closing);
      const steps = failed.map(({ step }) => step);
      failed = await this.declareEach(connection, steps);
    }
  }

  /** Tries every step and returns those that failed, so that one bad declaration does not block the others. */
  private async declareEach(connection: Connection, topology: Topology): Promise<FailedStep[]> {
    const declarer = this.declarerOf(connection);
    const failed: FailedStep[] = [];
    const declareStep = (step: Declaration): Promise<void> =>
      new Promise((resolve, reject) => {
        const onUnresponsive = this.hasDeclaredAll ? reject : this.listener.waiting;
        const hooks = { onUnresponsive, onAnswer: this.listener.answered, isRepeat: this.hasDeclaredAll };
        declarer.declare([step], hooks).then(resolve, reject);
      });
    const exists = (target: Target): Promise<boolean> =>
      declarer.declare([existenceCheck(target)]).then(
        () => true,
        () => false,
      );
    const mismatched = new MismatchedQueues();
    const declareSteps = async (steps: Topology): Promise<void> => {
      for (const step of steps) {
        const { error, entry } = mismatched.blocking(step) ?? {};
        if (error && entry && (await exists(entry))) failed.push({ step, error });
        else
          await declareStep(step).catch((cause: RabbitError) => {
            mismatched.note(step, cause);
            failed.push({ step, error: cause });
          });
        if (!connection.alive) break;
      }
    };
    for (const stage of this.hasDeclaredAll ? stagesOf(topology) : [[topology]])
      await Promise.all(stage.map(declareSteps));
    return failed;
  }

  private declarerOf(connection: Connection): Declarer {
    const declarer = this.declarers.get(connection) ?? new Declarer(connection, this.newQueues);
    this.declarers.set(connection, declarer);
    return declarer;
  }
}

/** Splits topology into stages: exchanges, then queues with their bindings (in parallel), then optional steps. */
function stagesOf(topology: Topology): Topology[][] {
  const exchanges: Declaration[] = [];
  const queues = new Map<string, Declaration[]>();
  const optional: Declaration[] = [];
  for (const step of topology) {
    const subject = step.kind === 'optional' ? undefined : targetOfStep(step);
    const queue = subject?.kind === 'queue' ? subject.name : queueFedBy(step);
    if (!subject) optional.push(step);
    else if (queue === undefined) exchanges.push(step);
    else queues.set(queue, [...(queues.get(queue) ?? []), step]);
  }
  return [[exchanges], [...queues.values()], [optional]];
}
