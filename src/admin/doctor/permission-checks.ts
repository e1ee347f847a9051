import { quote } from '../../message/message.js';
import type { Declaration } from '../../topology/declaration.js';
import { brokerQueuesOf, partitionNames } from '../../topology/partition-names.js';
import type { Permission } from '../../transport/inspector.js';
import { requiredTopology } from '../required-topology.js';
import { levelExchanges } from './app-queues.js';
import type { CheckContext } from './check-context.js';
import { type CheckResult, finding, formatNames, groupBy, note, ok, unchecked } from './check-result.js';
import { vhostOf } from './override-policy.js';

/** RabbitMQ's permission patterns refer to the default exchange by this name. */
const DEFAULT_EXCHANGE = 'amq.default';

interface RequiredPermission {
  readonly permission: Permission;
  readonly name: string;
  readonly purpose: 'declare the topology' | 'retry, delay and park' | 'publish' | 'consume';
}

/** Lacking permission to publish or consume is only a note: the configuration does not say which an app does. */
export async function checkPermissions(context: CheckContext): Promise<CheckResult[]> {
  const { plan, inspector } = context;
  const required = requiredPermissions(context);
  const namesFor = (permission: Permission): string[] => [
    ...new Set(required.filter((entry) => entry.permission === permission).map(({ name }) => name)),
  ];
  const refused = async (
    permission: Permission,
    isAllowed: (name: string) => Promise<boolean>,
  ): Promise<string[]> => {
    const names: string[] = [];
    for (const name of namesFor(permission)) if (!(await isAllowed(name))) names.push(name);
    return names;
  };

  const configure = await refused('configure', (name) => inspector.mayConfigure(name));
  const write = await refused('write', (name) => inspector.mayWrite(name));
  const writable = namesFor('write').find((name) => !write.includes(name));
  const read =
    writable === undefined ? [] : await refused('read', (name) => inspector.mayRead(name, writable));
  const lacks = { configure: new Set(configure), write: new Set(write), read: new Set(read) };

  // With a client certificate or a token, only the broker knows the user's name.
  const username = plan.settings.connection.nodes[0]?.username;
  const user = username ? `User ${quote(username)}` : 'This user';
  const missing = required.filter(({ permission, name }) => lacks[permission].has(name));
  const results = groupBy(missing, ({ permission, purpose }) => permission + purpose).map((same) => {
    const { permission, purpose } = same[0];
    const message = `${user} has no ${permission} permission on ${formatNames('name', same)}, which an app needs to ${purpose}.`;
    if (purpose === 'publish' || purpose === 'consume') return note('permission', message);
    const grant = `Widen the user's ${permission} pattern in vhost ${quote(vhostOf(plan))} with "rabbitmqctl set_permissions"`;
    const otherwise =
      purpose === 'declare the topology' ? ', or run "warren apply" and set declare: false' : '';
    return finding('permission', message, `${grant}${otherwise}.`);
  });
  if (writable === undefined) {
    results.push(unchecked('permission', 'Read permissions: checking them needs a write permission.'));
  }
  return results.length > 0 ? results : [ok('permission', `${user} has all required permissions.`)];
}

function requiredPermissions({ plan, appPlan, maxDelay }: CheckContext): RequiredPermission[] {
  const required: RequiredPermission[] = [];
  const add = (permission: Permission, name: string, purpose: RequiredPermission['purpose']): void =>
    void required.push({ permission, name: name || DEFAULT_EXCHANGE, purpose });
  const { atStartup, onDemand } = requiredTopology(appPlan, maxDelay);
  const toDeclare = [...atStartup, ...onDemand].flatMap(permissionsToDeclare);
  for (const [permission, name] of toDeclare) add(permission, name, 'declare the topology');
  const queues = [...plan.queues.values()];
  if (queues.some(({ parking }) => parking.length > 0)) add('write', '', 'retry, delay and park');
  for (const { name } of levelExchanges(plan, maxDelay)) add('write', name, 'retry, delay and park');
  for (const { name, internal } of plan.exchanges.values()) if (!internal) add('write', name, 'publish');
  for (const { name, partitions } of queues)
    if (partitions) add('write', partitionNames(name).entry, 'retry, delay and park');
  for (const name of queues.flatMap(brokerQueuesOf)) add('read', name, 'consume');
  return required;
}

function permissionsToDeclare(step: Declaration): [Permission, string][] {
  if (step.kind === 'check' || step.kind === 'optional') return [];
  const routePermissions = (from: string, to: string): [Permission, string][] => [
    ['read', from],
    ['write', to],
  ];
  if (step.kind === 'binding') return routePermissions(step.source, step.destination.name);
  const target = step.arguments[step.kind === 'queue' ? 'x-dead-letter-exchange' : 'alternate-exchange'];
  return [
    ['configure', step.name],
    ...(typeof target === 'string' ? routePermissions(step.name, target) : []),
  ];
}
