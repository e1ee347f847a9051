import type { AdminClient } from '../admin/admin-client.js';
import type { HoldApps, HoldState } from '../admin/migration/live-migration.js';
import type { LiveMigrationPlan } from '../admin/migration/live-migration-plan.js';
import { migrationError } from '../admin/migration/safety-checks.js';
import type { RoutingGraph } from '../topology/routing-graph.js';
import { ignore } from '../util/async.js';
import type { ControlClient } from './control-client.js';
import {
  describeInstance,
  HEARTBEAT_INTERVAL,
  holdAnswerSchema,
  type HoldRequest,
  MAX_HELD_EXCHANGES,
} from './protocol.js';

/** If an instance has not held its sends after this long, the others are let go until it answers again. */
const HOLD_SENDS_WITHIN = 3000;

const POLL_INTERVAL = 25;

/** Runs `work` with a function that puts all running instances into a state. The state is repeated for new instances. */
export async function withHeldApps<T>(
  control: ControlClient,
  client: AdminClient,
  job: LiveMigrationPlan,
  work: (holdApps: HoldApps) => Promise<T>,
): Promise<T> {
  const coordinator = new HoldCoordinator(control, client, job);
  const done = new AbortController();
  const repeating = coordinator.repeatUntil(done.signal).catch(ignore);
  try {
    return await work((state) => coordinator.enter(state));
  } finally {
    done.abort();
    await repeating;
  }
}

class HoldCoordinator {
  private request: HoldRequest | undefined;
  private readonly exchanges: string[];
  /** How long an instance may take to finish its running handlers, or the broker to notice that it has gone. */
  private readonly patience: number;

  constructor(
    private readonly control: ControlClient,
    private readonly client: AdminClient,
    private readonly job: LiveMigrationPlan,
  ) {
    const sources = job.bindings.map(({ source }) => source);
    this.exchanges = exchangesLeadingTo(job.plan.routing, sources).slice(0, MAX_HELD_EXCHANGES);
    const { shutdown, connection } = job.plan.settings;
    this.patience = shutdown.timeout + connection.connectTimeout;
  }

  async enter(state: HoldState): Promise<void> {
    const deadline = this.client.now() + this.patience;
    const meanwhile = { ...state, sends: this.request?.sends === 'pass' ? 'pass' : 'divert' } as const;
    for (;;) {
      const until =
        state.sends === 'hold' ? Math.min(this.client.now() + HOLD_SENDS_WITHIN, deadline) : deadline;
      const problem = await this.tryToEnter(state, until);
      if (problem === undefined) return;
      if (this.client.now() >= deadline) throw migrationError(this.job.name, problem);
      await this.tryToEnter(meanwhile, deadline);
    }
  }

  async repeatUntil(done: AbortSignal): Promise<void> {
    while (!done.aborted) {
      if (this.request) await this.control.send(this.request).catch(ignore);
      await this.client.sleep(HEARTBEAT_INTERVAL, done);
    }
  }

  /** Resolves to undefined once all instances are ready, or else at the deadline to what is missing. */
  private async tryToEnter(state: HoldState, deadline: number): Promise<string | undefined> {
    const { control, client, job } = this;
    if ((await control.countInstances()) === undefined) return undefined;
    const request: HoldRequest = { command: 'hold', queue: job.name, ...state, exchanges: this.exchanges };
    this.request = request;
    for (;;) {
      const { answers } = await control.ask(request, holdAnswerSchema, { timeout: HOLD_SENDS_WITHIN });
      const strict = answers.find(({ failsOnMismatch }) => failsOnMismatch);
      if (strict && job.replaces)
        throw migrationError(
          job.name,
          `the instance on ${describeInstance(strict)} does not have onMismatch: warn`,
        );
      // Count again, because an instance may have started since the request was sent.
      const silent = ((await control.countInstances()) ?? 0) - answers.length;
      const busy = answers.find(({ ready }) => !ready);
      if (!busy && silent <= 0) return undefined;
      if (client.now() >= deadline) {
        return busy
          ? `the instance on ${describeInstance(busy)} has not finished its handlers or publishes in time`
          : `${silent} of the instances did not answer. "warren status" lists those that do`;
      }
      await client.sleep(POLL_INTERVAL);
    }
  }
}

/** These exchanges, and the configured ones that route to them through bindings or as their alternate exchange. */
export function exchangesLeadingTo(routing: RoutingGraph, exchanges: readonly string[]): string[] {
  const found = new Set(exchanges);
  for (const name of found) {
    for (const { exchange } of routing.exchanges.get(name)?.bindings ?? []) found.add(exchange);
    for (const other of routing.exchanges.values())
      if (other.alternateExchange === name) found.add(other.name);
  }
  return [...found];
}
