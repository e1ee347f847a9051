import { quote } from '../../message/message.js';
import type { Declaration } from '../../topology/declaration.js';
import type { Plan } from '../../topology/plan.js';
import type { Inspector, Permission } from '../../transport/inspector.js';
import type { RequiredTopology } from '../required-topology.js';
import { levelExchanges } from './app-queues.js';
import { finding, groupBy, formatNames, note, ok, type CheckResult, unchecked } from './check-result.js';
import { vhostOf } from './override-policy.js';

/** RabbitMQ's permission patterns refer to the default exchange by this name. */
const DEFAULT_EXCHANGE = 'amq.default';

interface RequiredPermission {
  readonly permission: Permission;
  readonly name: string;
  readonly purpose: 'declare the topology' | 'retry, delay and park' | 'publish' | 'consume';
}

/**
 * Checks the user's permissions on what the apps declare (`declared`) and use (`needed`). A missing permission to
 * publish or consume is only a note, because the configuration does not say which of those an app does.
 */
export async function checkPermissions(
  plan: Plan,
  { declared, needed }: { declared: RequiredTopology; needed: RequiredTopology },
  inspector: Inspector,
): Promise<CheckResult[]> {
  const required = requiredPermissions(plan, declared, needed);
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

  const user = `User ${quote(plan.settings.connection.nodes[0]?.username ?? '')}`;
  const missing = required.filter(({ permission, name }) => lacks[permission].has(name));
  const results = groupBy(missing, ({ permission, purpose }) => permission + purpose).map((same) => {
    const { permission, purpose } = same[0];
    const message = `${user} has no ${permission} permission on ${formatNames('name', same)}, which an app needs to ${purpose}.`;
    if (purpose === 'publish' || purpose === 'consume') return note('permission', message);
    const grant = `Widen the user's ${permission} pattern in vhost ${quote(vhostOf(plan.settings))} with "rabbitmqctl set_permissions"`;
    const otherwise =
      purpose === 'declare the topology' ? ', or run "warren apply" and set declare: false' : '';
    return finding('permission', message, `${grant}${otherwise}.`);
  });
  if (writable === undefined) {
    return [
      ...results,
      unchecked('permission', 'Read permissions: checking them over AMQP needs a write permission.'),
    ];
  }
  return results.length > 0 ? results : [ok('permission', `${user} has all required permissions.`)];
}

function requiredPermissions(
  plan: Plan,
  declared: RequiredTopology,
  needed: RequiredTopology,
): RequiredPermission[] {
  const requiredFor = (
    purpose: RequiredPermission['purpose'],
    pairs: [Permission, string][],
  ): RequiredPermission[] =>
    pairs.map(([permission, name]) => ({ permission, name: name || DEFAULT_EXCHANGE, purpose }));
  const queues = [...plan.queues.values()];
  const levels = levelExchanges(plan, needed).map(({ name }) => name);
  const parks = queues.some(({ parking }) => parking.length > 0);
  const exchanges = [...plan.exchanges.values()].filter(({ internal }) => !internal);
  return [
    ...requiredFor(
      'declare the topology',
      [...declared.atStartup, ...declared.onDemand].flatMap(permissionsToDeclare),
    ),
    ...requiredFor(
      'retry, delay and park',
      [...(parks ? [''] : []), ...levels].map((name) => ['write', name]),
    ),
    ...requiredFor(
      'publish',
      exchanges.map(({ name }) => ['write', name]),
    ),
    ...requiredFor(
      'consume',
      queues.map(({ name }) => ['read', name]),
    ),
  ];
}

function permissionsToDeclare(step: Declaration): [Permission, string][] {
  if (step.kind === 'check' || step.kind === 'optional') return [];
  const link = (from: string, to: string): [Permission, string][] => [
    ['read', from],
    ['write', to],
  ];
  if (step.kind === 'binding') return link(step.source, step.destination.name);
  const target = step.arguments[step.kind === 'queue' ? 'x-dead-letter-exchange' : 'alternate-exchange'];
  return [['configure', step.name], ...(typeof target === 'string' ? link(step.name, target) : [])];
}
