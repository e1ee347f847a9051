import type { ServerInfo } from '../../transport/inspector.js';
import { brokerStateOf, targetId } from '../drift/broker-state.js';
import { type Drift, exchangesAndQueues, findObjectDrift } from '../drift/find-drift.js';
import { PolicyMatcher } from '../policy-matcher.js';
import { requiredTopology } from '../required-topology.js';
import { listAppQueues } from './app-queues.js';
import {
  alarmFinding,
  checkClassicQueues,
  checkFrameSize,
  checkMessageSize,
  checkMetadataStore,
  checkProduct,
  isRabbitMq,
} from './broker-checks.js';
import { canariesExceedQueueLimit, CANARY_QUEUES, PARKED_CANARY_READS } from './canary-checks.js';
import type { CheckContext, CheckInput } from './check-context.js';
import {
  type CheckCode,
  type CheckResult,
  finding,
  formatNames,
  groupBy,
  isFinding,
  ok,
  PASS_MANAGEMENT_URL,
  unchecked,
} from './check-result.js';
import { checkDeadLetters } from './dead-letter-checks.js';
import { checkQueueLimit } from './max-queues-check.js';
import { checkConsumerTimeouts, checkPartitions, checkRiskyOptions } from './option-checks.js';
import { checkPermissions } from './permission-checks.js';
import { checkPolicies } from './policy-checks.js';
import { checkAvailability, checkOrphans, checkStuckMessages } from './queue-health-checks.js';

export interface CheckReport {
  readonly server: ServerInfo;
  readonly results: readonly CheckResult[];
  /** The number of queues that the configuration needs but that do not exist on the broker yet. */
  readonly missingQueues: number;
  readonly canRunCanaries: boolean;
}

/** Runs the `warren doctor` checks that change nothing on the broker, which is all of them except the canaries. */
export async function runReadOnlyChecks(input: CheckInput): Promise<CheckReport> {
  const { plan, maxDelay, maintenance, inspector, management: api } = input;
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
  const context = { ...input, server, queues, matcher, brokerState, inventory };
  const mustExist = [...needed.atStartup, ...needed.onDemand];
  const { drift } = await findObjectDrift(brokerState, { ...needed, mustExist });
  const missingQueues =
    drift.filter(({ problem, kind }) => problem === 'missing' && kind === 'queue').length +
    [...plan.queues.values()].filter(({ exclusive }) => exclusive).length;
  const isCluster =
    plan.settings.connection.nodes.length > 1 ||
    allStates.some(({ members }) => members.length > 1) ||
    (nodes && nodes.length > 1);

  const results = [
    ...checkProduct(context),
    ...checkMetadataStore(context, usesKhepri),
    ...checkClassicQueues(context, isCluster),
    ...checkFrameSize(context),
    ...checkTopology(context, drift),
    ...(await checkDeadLetters(context)),
    ...checkConsumerTimeouts(context),
    ...checkRiskyOptions(context),
    ...checkPartitions(context),
    ...(api ? await checkStuckMessages(context, api, states) : NEEDS_MANAGEMENT_API),
  ];
  const finish = (...last: CheckResult[]): CheckReport => {
    const canRunCanaries = !last.some(({ code }) => code === 'canary');
    return { server, results: [...results, ...last], missingQueues, canRunCanaries };
  };

  let freeQueues = Infinity;
  if (inventory) {
    const policyResults = checkPolicies(context);
    results.push(...policyResults);
    if (!policyResults.some(isFinding))
      results.push(ok('policy', 'No policy breaks delays, retries or parking.'));
    const limit = limits?.['max-queues'];
    if (typeof limit === 'number' && limit >= 0) {
      freeQueues = limit - inventory.queues.length;
      results.push(checkQueueLimit(plan, { limit, used: inventory.queues.length, limits }, missingQueues));
      const question = 'Whether max-queues leaves room for the queues that delayed publishing needs.';
      if (maxDelay === 0) results.push(unchecked('max-queues', question, 'Pass --max-delay.'));
    }
  }

  // Stop here if queues are down: broker operations can hang, and a new quorum queue may never elect a leader.
  const outage = checkAvailability(states);
  if (outage.length > 0) {
    const skipped = 'Permissions, orphans, the message size limit and canaries, because queues are down.';
    return finish(...outage, unchecked('canary', skipped));
  }

  results.push(...(await checkOrphans(context)));
  if (!isRabbitMq(server)) {
    return finish(unchecked('permission', 'Permissions and the message size limit: these need RabbitMQ.'));
  }
  results.push(...(await checkPermissions(context)));

  const alarm = await inspector.alarm();
  if (alarm !== undefined) {
    const skipped = 'The message size limit and canaries, because of the alarm.';
    return finish(alarmFinding(alarm), unchecked('canary', skipped));
  }
  results.push(await checkMessageSize(context));
  return freeQueues < CANARY_QUEUES ? finish(canariesExceedQueueLimit()) : finish();
}

const NEEDS_MANAGEMENT_API = [
  needsApi(
    'policy',
    `Policies that a canary (test message) cannot detect: expires, message-ttl, max-length, overflow, dead-letter-exchange, consumer-timeout, a delivery-limit of ${PARKED_CANARY_READS - 1} or more, and any whose pattern matches one exact name.`,
  ),
  needsApi('max-queues', 'Whether max-queues leaves room for all required queues.'),
  needsApi('stuck', 'Stuck messages, and quorum queues without a leader or a majority.'),
  needsApi('dead-letter-unroutable', 'Whether dead-letter exchanges route to a queue.'),
];

function needsApi(code: CheckCode, question: string): CheckResult {
  return unchecked(code, question, PASS_MANAGEMENT_URL);
}

/** Reports exchanges and queues that differ from the configuration, or are missing and not declared by the apps. */
function checkTopology({ appPlan, maxDelay }: CheckContext, drift: readonly Drift[]): CheckResult[] {
  const { atStartup, onDemand } = requiredTopology(appPlan, maxDelay);
  const steps = [...atStartup, ...onDemand];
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
