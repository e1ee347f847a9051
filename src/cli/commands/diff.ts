import { Option } from 'commander';
import { listAppQueues } from '../../admin/doctor/app-queues.js';
import { type CheckResult, isFinding } from '../../admin/doctor/check-result.js';
import { checkPolicies } from '../../admin/doctor/policy-checks.js';
import { brokerStateOf, targetId } from '../../admin/drift/broker-state.js';
import {
  createOptionalDriftFilter,
  type Drift,
  exchangesAndQueues,
  type ExpectedTopology,
  findBindingDrift,
  findExtraObjects,
  findObjectDrift,
} from '../../admin/drift/find-drift.js';
import type { AppliedPolicy, ManagementApi } from '../../admin/management-api.js';
import { PolicyMatcher } from '../../admin/policy-matcher.js';
import { requiredTopology } from '../../admin/required-topology.js';
import { quote } from '../../message/message.js';
import { ownerOfPartitionObject } from '../../topology/partition-names.js';
import type { Plan } from '../../topology/plan.js';
import { describeDifference } from '../../transport/describe-difference.js';
import { printResults, resultsAsJson } from '../check-results.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import { withBroker } from '../connection.js';
import { describeObject, pluralize, withNulls } from '../format.js';
import { managementUrlOption, maxDelayOption } from '../options.js';
import { styled, type Terminal } from '../terminal.js';

interface Options {
  readonly maxDelay?: number;
  readonly ignoreExtra?: boolean;
}

interface Comparison {
  readonly drift: readonly Drift[];
  readonly policies: readonly AppliedPolicy[];
  readonly findings: readonly CheckResult[];
  readonly unseen: readonly string[];
}

export const diff: WarrenCommand<Options> = {
  usage: 'diff',
  summary: 'compare the configuration file with the broker (read-only)',
  options: [
    managementUrlOption('to compare bindings, extra objects and policies'),
    maxDelayOption(),
    new Option('--ignore-extra', 'allow exchanges and queues that are not in the file, as in a shared vhost'),
  ],
  examples: ['warren diff', 'warren diff --management-url http://rabbit.internal:15672 --ignore-extra'],

  async run(context) {
    const { terminal, options } = context;
    const plan = context.loadPlan({ declaring: true });
    const required = requiredTopology(plan, options.maxDelay);
    const needsOnDemand = !context.loadPlan().settings.declare || options.maxDelay !== undefined;
    const mustExist = [...required.atStartup, ...(needsOnDemand ? required.onDemand : [])];
    const expected = { ...required, mustExist };
    const api = context.managementApi(plan);
    const all = await (api
      ? compareOverHttp(plan, expected, api, options)
      : compareOverAmqp(plan, expected, terminal));
    const isOptional = createOptionalDriftFilter(expected);
    const optional = all.drift.filter(isOptional);
    const comparison = { ...all, drift: all.drift.filter((found) => !isOptional(found)) };

    printComparison(comparison, optional, terminal);
    const drift = comparison.drift.map((found) =>
      found.problem === 'different' ? { ...found, differences: withNulls(found.differences) } : found,
    );
    terminal.json({ ...comparison, drift, optional, findings: resultsAsJson(comparison.findings).findings });
    return drift.length + comparison.findings.length > 0 ? ExitCode.finding : ExitCode.ok;
  },
};

async function compareOverAmqp(
  plan: Plan,
  expected: ExpectedTopology,
  terminal: Terminal,
): Promise<Comparison> {
  const { drift, uncompared } = await withBroker(plan, ({ maintenance }) =>
    terminal.withProgress('Comparing', (onProgress) => findObjectDrift(maintenance, expected, onProgress)),
  );
  const forbidden = uncompared.map(
    (target) => `the settings of ${describeObject(target)} (no configure permission)`,
  );
  const unseen = ['bindings', 'extra objects', 'policies', 'arguments that the broker does not compare'];
  return { drift, policies: [], findings: [], unseen: [...unseen, ...forbidden] };
}

async function compareOverHttp(
  plan: Plan,
  expected: ExpectedTopology,
  api: ManagementApi,
  { ignoreExtra = false, maxDelay = 0 }: Options,
): Promise<Comparison> {
  const [inventory, policies] = await Promise.all([api.inventory(), api.policies()]);
  const matcher = new PolicyMatcher(policies, inventory.policies);
  const { drift } = await findObjectDrift(brokerStateOf(inventory), expected);
  const queues = listAppQueues(plan, maxDelay, inventory);
  const ours = new Set(exchangesAndQueues([...expected.atStartup, ...expected.onDemand]).map(targetId));
  return {
    drift: [
      ...drift,
      ...findBindingDrift(inventory, expected),
      ...(ignoreExtra ? [] : findExtraObjects(inventory, plan)),
    ],
    policies: inventory.policies.filter(({ target }) => ours.has(targetId(target))),
    findings: checkPolicies({ plan, queues, matcher }).filter(isFinding),
    unseen: [],
  };
}

/** The configured queue that only a migration can bring in line with the file, if this difference shows one. */
function queueToMigrate(found: Drift): string | undefined {
  if (found.problem !== 'different' && found.problem !== 'migrating') return undefined;
  return ownerOfPartitionObject(found.name) ?? (found.kind === 'queue' ? found.name : undefined);
}

/** Whether a missing object belongs to partitions that a migration will create. */
function isPartOfChange(missing: Drift, drift: readonly Drift[]): boolean {
  const owner = ownerOfPartitionObject(missing.kind === 'binding' ? missing.destination.name : missing.name);
  return owner !== undefined && drift.some((found) => queueToMigrate(found) === owner);
}

function printComparison(
  { drift, policies, findings, unseen }: Comparison,
  optional: readonly Drift[],
  terminal: Terminal,
): void {
  const label = (text: string): string => text.padEnd(11);
  for (const found of drift) {
    const colour = found.problem === 'extra' ? 'yellow' : 'red';
    terminal.line(styled(colour, label(found.problem)), describeObject(found));
    for (const difference of found.problem === 'different' ? found.differences : []) {
      terminal.line(label(''), describeDifference(difference));
    }
  }
  for (const found of optional) terminal.line(styled('dim', label('optional')), describeObject(found));
  for (const { target, policies: names, definition } of policies) {
    const effect = Object.keys(definition).length > 0 ? `: ${JSON.stringify(definition)}` : '';
    const applied = `${names.map(quote).join(' and ')} on ${describeObject(target)}`;
    terminal.line(styled('cyan', label('policy')), applied, effect);
  }
  printResults(findings, terminal);
  const total = drift.length + findings.length;
  terminal.line(total > 0 ? `${pluralize(total, 'difference')}.` : 'No differences.');
  if (drift.some((found) => found.problem === 'missing' && !isPartOfChange(found, drift)))
    terminal.line('"warren apply" declares what is missing.');
  if (optional.length > 0)
    terminal.line('Without the optional objects, apps have weaker guarantees. "warren apply" declares them.');
  if (drift.some((found) => queueToMigrate(found) !== undefined))
    terminal.line('"warren migrate <queue>" changes a queue and keeps its messages, or resumes a migration.');
  if (unseen.length > 0)
    terminal.line(styled('dim', `Not checked without --management-url: ${unseen.join(', ')}.`));
}
