import { quote } from '../../message/message.js';
import type { Plan } from '../../topology/plan.js';
import type { BrokerCalls } from '../broker-calls.js';
import type { ManagementApi, QueueState } from '../management-api.js';
import type { Survey } from '../survey.js';
import { ladderName, type OurQueue } from './our-queues.js';
import { finding, listOf, type Result } from './results.js';

/** A quorum queue reports its totals every 5 s. */
const NEXT_REPORT = 6000;

export function checkAvailability(states: readonly QueueState[]): Result[] {
  const down = states.filter(
    ({ isDown, members, online }) => isDown || (members.length > 0 && online.length * 2 <= members.length),
  );
  if (down.length === 0) return [];
  const away = down.flatMap(({ members, online }) => members.filter((node) => !online.includes(node)));
  const nodes =
    away.length > 0
      ? listOf(
          'node',
          away.map((name) => ({ name })),
        )
      : 'the nodes that are down';
  return [
    finding(
      'queue-down',
      `There is no leader, or no majority of nodes, for ${listOf('queue', down)}. Nothing goes in or out.`,
      `Start ${nodes}. A quorum queue whose nodes all run and that still has no leader must be deleted and declared again.`,
    ),
  ];
}

/** Messages that pass through a busy queue show as undelivered for a moment, so this looks twice. */
export async function checkStuck(
  states: readonly QueueState[],
  queues: readonly OurQueue[],
  api: ManagementApi,
  calls: BrokerCalls,
): Promise<Result[]> {
  const before = new Map(
    states.flatMap(({ name, undelivered }) => (undelivered > 0 ? [[name, undelivered]] : [])),
  );
  if (before.size === 0) return [];
  await calls.pause(NEXT_REPORT);
  const roles = new Map(queues.map(({ name, role }) => [name, role]));
  return (await api.queueStates())
    .filter(({ name, undelivered }) => undelivered >= (before.get(name) ?? Infinity))
    .map(({ name, undelivered }) => {
      const message = `Queue ${quote(name)} holds messages that are due, and that no queue takes: ${undelivered}.`;
      const fix =
        roles.get(name) === 'wait'
          ? 'Make room in their target, or run "warren apply" to restore the route to it.'
          : 'Bind a queue that takes its dead letters, or make room in that queue.';
      return finding('stuck', message, `${fix} The broker offers them again about every 3 minutes.`);
    });
}

export async function checkOrphans(plan: Plan, survey: Survey, calls: BrokerCalls): Promise<Result[]> {
  const name = ladderName(plan, 'orphans');
  if (!(await survey.exists({ kind: 'queue', name }))) return [];
  const { messages } = await calls.inspect(name);
  if (messages === 0) return [];
  return [
    finding(
      'orphans',
      `Queue ${quote(name)} holds delayed messages whose target had gone when they were due: ${messages}.`,
      'Declare the target with "warren apply". Then publish each to its x-original-exchange and x-original-routingKey, or purge the queue.',
    ),
  ];
}
