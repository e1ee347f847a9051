import type { Topology } from '../../topology/declaration.js';
import { isLadderExchange } from '../../topology/delay-ladder.js';
import type { Plan } from '../../topology/plan.js';
import type { Inspector, ServerInfo } from '../../transport/inspector.js';
import type { Maintenance } from '../../transport/maintenance.js';
import type { AdminClient } from '../admin-client.js';
import { type Drift, findObjectDrift, exchangesAndQueues } from '../drift/find-drift.js';
import type { Inventory } from '../vhost-inventory.js';
import type { ManagementApi } from '../management-api.js';
import { requiredTopology, type RequiredTopology } from '../required-topology.js';
import { targetId, type BrokerState, brokerStateOf } from '../drift/broker-state.js';
import {
  alarmFinding,
  checkClassicQueues,
  checkFrameSize,
  checkMessageSize,
  checkMetadataStore,
  checkProduct,
  isRabbitMq,
} from './broker-checks.js';
import { CANARY_QUEUES, canariesExceedQueueLimit, PARKED_CANARY_READS } from './canary-checks.js';
import { checkDeadLetters } from './dead-letter-checks.js';
import { checkConsumerTimeouts, checkRiskyOptions } from './option-checks.js';
import { type AppQueue, listAppQueues } from './app-queues.js';
import { checkPermissions } from './permission-checks.js';
import { checkPolicies } from './policy-checks.js';
import { PolicyMatcher } from '../policy-matcher.js';
import { checkAvailability, checkOrphans, checkStuckMessages } from './queue-health-checks.js';
import { checkQueueLimit } from './max-queues-check.js';
import {
  finding,
  groupBy,
  isFinding,
  formatNames,
  ok,
  PASS_MANAGEMENT_URL,
  type CheckResult,
  unchecked,
} from './check-result.js';

export interface CheckInput {
  /** The plan as `warren apply` compiles it, ignoring a top-level `declare: false`. */
  readonly plan: Plan;
  /** The plan as the apps compile it, respecting a top-level `declare: false`. */
  readonly appPlan: Plan;
  /** The longest `delay` that the apps publish with, or 0 if that is not known. */
  readonly maxDelay: number;
}

export interface CheckDependencies {
  readonly client: AdminClient;
  readonly maintenance: Maintenance;
  readonly inspector: Inspector;
  readonly api?: ManagementApi;
}

export interface CheckReport {
  readonly server: ServerInfo;
  readonly results: readonly CheckResult[];
  /** The number of queues that the configuration needs but that do not exist on the broker yet. */
  readonly missingQueues: number;
  readonly canRunCanaries: boolean;
}

const ALL_CANARIES = 'a delay, a retry and parking';

/** Runs the `warren doctor` checks that change nothing on the broker, which is all of them except the canaries. */
export async function runReadOnlyChecks(input: CheckInput, deps: CheckDependencies): Promise<CheckReport> {
  const { plan, appPlan, maxDelay } = input;
  const { client, maintenance, inspector, api } = deps;
  const server = await inspector.server();
  const [inventory, policies = [], allStates = [], limits, nodes, usesKhepri] = await Promise.all([
    api?.inventory(),
    api?.policies(),
    api?.queueStates(),
    api?.limits(),
    api?.nodes(),
    api?.usesKhepri(),
  ]);
  const needed = requiredTopology(plan, maxDelay);
  const queues = listAppQueues(plan, maxDelay, inventory);
  const names = new Set(queues.map(({ name }) => name));
  const states = allStates.filter(({ name }) => names.has(name));
  const matcher = new PolicyMatcher(policies, inventory?.policies ?? []);
  const brokerState = inventory ? brokerStateOf(inventory) : maintenance;
  const { drift } = await findObjectDrift(brokerState, { ...needed, requiresOnDemand: true });
  const missingQueues =
    drift.filter(({ problem, kind }) => problem === 'missing' && kind === 'queue').length +
    [...plan.queues.values()].filter(({ exclusive }) => exclusive).length;
  const isCluster =
    plan.settings.connection.nodes.length > 1 ||
    allStates.some(({ members }) => members.length > 1) ||
    (nodes && nodes.length > 1);

  const results = [
    ...checkProduct(server, queues),
    ...checkMetadataStore(server, usesKhepri, appPlan.settings.declare),
    ...checkClassicQueues(queues, isCluster),
    ...checkFrameSize(server),
    ...checkTopology(drift, requiredTopology(appPlan, maxDelay)),
    ...(await checkDeadLetterRoutes(input, queues, matcher, brokerState, inventory)),
    ...checkConsumerTimeouts(plan, queues, matcher, server),
    ...checkRiskyOptions(plan),
    ...(api ? await checkStuckMessages(plan, states, api, client) : NEEDS_MANAGEMENT_API),
  ];
  const finish = (...last: CheckResult[]): CheckReport => ({
    server,
    results: [...results, ...last],
    missingQueues,
    canRunCanaries: !last.some(({ code }) => code === 'canary'),
  });

  let freeQueues = Infinity;
  if (inventory) {
    const policyResults = checkPolicies(plan, queues, matcher);
    results.push(...policyResults);
    if (!policyResults.some(isFinding))
      results.push(ok('policy', 'No policy breaks delays, retries or parking.'));
    const limit = limits?.['max-queues'];
    if (typeof limit === 'number' && limit >= 0) {
      freeQueues = limit - inventory.queues.length;
      results.push(checkQueueLimit(plan, { limit, used: inventory.queues.length, limits }, missingQueues));
      if (maxDelay === 0) results.push(DELAY_QUEUES_NOT_COUNTED);
    }
  }

  // Stop here if queues are down: broker operations can hang, and a new quorum queue may never elect a leader.
  const outage = checkAvailability(states);
  if (outage.length > 0) {
    const skipped =
      'Permissions, orphaned messages, the message size limit and canaries, because queues are down.';
    return finish(...outage, unchecked('canary', skipped));
  }

  results.push(...(await checkOrphans(plan, brokerState, client)));
  if (!isRabbitMq(server)) {
    return finish(
      unchecked('permission', 'Permissions and the message size limit, because these checks need RabbitMQ.'),
    );
  }
  results.push(
    ...(await checkPermissions(plan, { declared: requiredTopology(appPlan, maxDelay), needed }, inspector)),
  );

  const alarm = await inspector.alarm();
  if (alarm !== undefined) {
    return finish(
      alarmFinding(alarm),
      unchecked('canary', 'The message size limit and canaries, because of the alarm.'),
    );
  }
  results.push(await checkMessageSize(plan, inspector));
  return freeQueues < CANARY_QUEUES ? finish(canariesExceedQueueLimit(ALL_CANARIES)) : finish();
}

const DELAY_QUEUES_NOT_COUNTED = unchecked(
  'max-queues',
  'Whether max-queues leaves room for the queues that delayed publishing needs.',
  'Pass --max-delay.',
);

const NEEDS_MANAGEMENT_API: readonly CheckResult[] = [
  unchecked(
    'policy',
    `Policies that a canary (test message) cannot detect: expires, message-ttl, max-length, overflow, dead-letter-exchange, consumer-timeout, a delivery-limit of ${PARKED_CANARY_READS - 1} or more, and any whose pattern matches one exact name.`,
    PASS_MANAGEMENT_URL,
  ),
  unchecked('max-queues', 'Whether max-queues leaves room for all required queues.', PASS_MANAGEMENT_URL),
  unchecked(
    'stuck',
    'Stuck messages, and quorum queues without a leader or a majority.',
    PASS_MANAGEMENT_URL,
  ),
  unchecked('dead-letter-unroutable', 'Whether dead-letter exchanges route to a queue.', PASS_MANAGEMENT_URL),
];

/** Reports exchanges and queues that differ from the configuration, or are missing and not declared by the apps. */
function checkTopology(drift: readonly Drift[], appTopology: RequiredTopology): CheckResult[] {
  const steps = [...appTopology.atStartup, ...appTopology.onDemand];
  const created = new Set(exchangesAndQueues(steps.filter(({ kind }) => kind !== 'check')).map(targetId));
  const objects = drift.flatMap((found) =>
    found.kind === 'binding' || (found.problem === 'missing' && created.has(targetId(found))) ? [] : [found],
  );
  return groupBy(objects, ({ problem, kind }) => `${problem === 'missing'} ${kind}`).map((same) => {
    const list = formatNames(same[0].kind, same);
    if (same[0].problem !== 'missing') {
      return finding(
        'topology',
        `The broker differs from the file in ${list}.`,
        'Run "warren diff" for the details.',
      );
    }
    const fix = 'Run "warren apply". An entry with its own declare: false must be declared by its owner.';
    return finding('topology', `The broker is missing ${list}, which the apps do not declare.`, fix);
  });
}

/** Checks dead-letter routing as it will be once the configuration is declared. AMQP cannot list other bindings. */
async function checkDeadLetterRoutes(
  { plan, appPlan }: CheckInput,
  queues: readonly AppQueue[],
  matcher: PolicyMatcher,
  brokerState: BrokerState,
  inventory: Inventory | undefined,
): Promise<CheckResult[]> {
  const planned: Topology = (inventory ? appPlan : plan).topology;
  const broker: Inventory = {
    exchanges: [...(inventory?.exchanges ?? []), ...planned.filter((step) => step.kind === 'exchange')],
    queues: [...(inventory?.queues ?? []), ...queues],
    bindings: [...(inventory?.bindings ?? []), ...planned.filter((step) => step.kind === 'binding')].filter(
      ({ source }) => !isLadderExchange(source),
    ),
  };
  if (inventory) return checkDeadLetters(queues, broker, matcher, () => true);

  // An existing exchange may have unlisted bindings, so over AMQP only a missing exchange is certain to be a problem.
  const absent = new Set<string>();
  for (const { arguments: args, role } of queues) {
    const name = args['x-dead-letter-exchange'];
    if (role !== 'listed' || typeof name !== 'string' || name === '') continue;
    if (!(await brokerState.exists({ kind: 'exchange', name }))) absent.add(name);
  }
  return checkDeadLetters(queues, broker, matcher, (name) => absent.has(name));
}
