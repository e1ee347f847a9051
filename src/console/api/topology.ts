import { AdminClient } from '../../admin/admin-client.js';
import { type Drift, findObjectDrift } from '../../admin/drift/find-drift.js';
import { requiredTopology } from '../../admin/required-topology.js';
import { quote } from '../../message/message.js';
import { buildDiagram } from '../../topology/diagram.js';
import { resolveAddress } from '../../topology/plan.js';
import { flattenHops } from '../../topology/route-steps.js';
import { traceRoute } from '../../topology/trace-route.js';
import { describeDifference } from '../../transport/describe-difference.js';
import type { Maintenance, WithTimeout } from '../../transport/maintenance.js';
import type { Transport } from '../../transport/transport.js';
import { RabbitError } from '../../util/errors.js';
import type { Calls, DriftReport, Progress, Topology, Trace } from '../api-types.js';
import { type CallContext, requireBroker } from './source.js';

/** Both RabbitMQ's transport and `MemoryBroker`'s have this. */
type MaintainedTransport = Transport & { maintenance(withTimeout: WithTimeout): Maintenance };

/** Parking queues are left out, because each queue shows its own parked count. */
export function showTopology({ source }: CallContext): Topology {
  const { nodes, edges } = buildDiagram(source.plan().routing);
  const parking = new Set(nodes.filter(({ type }) => type === 'parking').map(({ id }) => id));
  return {
    nodes: nodes.filter(({ id }) => !parking.has(id)),
    edges: edges.filter(({ to }) => !parking.has(to)),
  };
}

export function trace({ source }: CallContext, { exchange, key, headers }: Calls['trace']['input']): Trace {
  const plan = source.plan();
  const pairs = (headers?.split(',') ?? []).map((pair): [string, string] => {
    const [, name, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (name === undefined)
      throw new RabbitError('INVALID_CONFIG', `Write the header ${quote(pair)} as name=value.`);
    return [name.trim(), value!.trim()];
  });
  const [start] = traceRoute(plan.routing, {
    ...resolveAddress(plan, exchange, key),
    headers: new Map(pairs),
  });
  return { steps: flattenHops(plan.routing, start) };
}

export async function findDrift({ source, signal, update }: CallContext<Progress>): Promise<DriftReport> {
  requireBroker(source);
  const plan = source.plan();
  const { withTimeout } = new AdminClient(source.transport, plan.settings, signal);
  const { atStartup } = requiredTopology(plan);
  const { drift, uncompared } = await findObjectDrift(
    (source.transport as MaintainedTransport).maintenance(withTimeout),
    { atStartup, mustExist: atStartup, onDemand: [], optional: [] },
    (done, total) => update({ done, total }),
  );
  return {
    drift: drift.flatMap((found) =>
      found.kind === 'binding' ? [] : { kind: found.kind, name: found.name, text: describe(found) },
    ),
    uncompared: uncompared.length,
  };
}

function describe(found: Drift): string {
  if (found.problem === 'migrating')
    return 'A migration has not ended. Unless it is running, run warren migrate again.';
  if (found.problem !== 'different') return 'It is missing on the broker. Run warren apply.';
  const differences = found.differences.map((difference) => describeDifference(difference, 'configuration'));
  return `${differences.join('; ')}.${found.kind === 'queue' ? ' Run warren migrate to change the queue.' : ''}`;
}
