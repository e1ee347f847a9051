import { quote } from '../../message/message.js';
import type { ManagementApi, QueueState } from '../management-api.js';
import type { CheckContext } from './check-context.js';
import { type CheckResult, finding, formatNames } from './check-result.js';

/** How long to wait for fresh statistics. A quorum queue reports its message counts every 5 s. */
const STATISTICS_INTERVAL = 6000;

export function checkAvailability(states: readonly QueueState[]): CheckResult[] {
  const down = states.filter(
    ({ isDown, members, online }) => isDown || (members.length > 0 && online.length * 2 <= members.length),
  );
  if (down.length === 0) return [];
  const offline = down.flatMap(({ members, online }) => members.filter((node) => !online.includes(node)));
  const nodes = offline.length > 0 ? formatNames('node', offline) : 'the nodes that are down';
  const message = `There is no leader, or no majority of nodes, for ${formatNames('queue', down)}. Publishing and consuming fail.`;
  const fix = `Start ${nodes}. If a quorum queue still has no leader when all its nodes are up, delete it and declare it again.`;
  return [finding('queue-down', message, fix)];
}

/** Samples the queues twice, because messages passing through a busy queue can look stuck in a single sample. */
export async function checkStuckMessages(
  { plan: { ladder }, client }: CheckContext,
  api: ManagementApi,
  states: readonly QueueState[],
): Promise<CheckResult[]> {
  // A gate queue only receives delayed messages that are already due, so any message that stays there is stuck.
  const stuckIn = ({ name, ready, unacked, pendingDeadLetters }: QueueState): number =>
    pendingDeadLetters + (name.startsWith(ladder.objects.name('gate.')) ? ready + unacked : 0);
  const before = new Map(states.filter(stuckIn).map((state) => [state.name, stuckIn(state)]));
  if (before.size === 0) return [];
  await client.sleep(STATISTICS_INTERVAL);
  return (await api.queueStates())
    .filter((state) => stuckIn(state) >= (before.get(state.name) ?? Infinity))
    .map((state) => {
      const message = `Queue ${quote(state.name)} holds messages that are due but that no queue accepts: ${stuckIn(state)}.`;
      const fix = state.name.startsWith(ladder.objects.name())
        ? 'Make room in their target queue, or run "warren apply" to restore the route to it.'
        : 'Bind a queue to its dead-letter exchange, or make room in that queue.';
      return finding('stuck', message, `${fix} The broker can take 3 minutes to retry.`);
    });
}

const UNDELIVERABLE_QUEUES = [
  ['orphans', 'whose target was missing', 'Declare the target with "warren apply".'],
  ['unroutable', 'that no binding matched', 'Add the binding.'],
] as const;

export async function checkOrphans({ plan, brokerState, client }: CheckContext): Promise<CheckResult[]> {
  const results: CheckResult[] = [];
  for (const [suffix, cause, fix] of UNDELIVERABLE_QUEUES) {
    const name = plan.ladder.objects.name(suffix);
    if (!(await brokerState.exists({ kind: 'queue', name }))) continue;
    const { messages } = await client.inspect(name);
    if (messages === 0) continue;
    const message = `Queue ${quote(name)} holds delayed messages ${cause} when they were due: ${messages}.`;
    const republish =
      'Then publish each to its x-original-exchange and x-original-routingKey, or purge the queue.';
    results.push(finding('orphans', message, `${fix} ${republish}`));
  }
  return results;
}
