import { describeAddress, quote } from '../../message/message.js';
import type { BindingDeclaration, Topology } from '../../topology/declaration.js';
import { isLadderExchange } from '../../topology/delay-ladder.js';
import { matchesTopic, wordsOf } from '../../topology/topic-pattern.js';
import type { PolicyMatcher } from '../policy-matcher.js';
import { type Inventory, queueTypeOf } from '../vhost-inventory.js';
import type { AppQueue } from './app-queues.js';
import type { CheckContext } from './check-context.js';
import { type CheckResult, finding, formatNames, note } from './check-result.js';

/** Checks that each configured queue's dead letters reach a queue, given the broker's bindings and policies. */
export async function checkDeadLetters(context: CheckContext): Promise<CheckResult[]> {
  const { queues, matcher } = context;
  const text = (queue: AppQueue, key: string): string | undefined => {
    const { value } = matcher.effectiveSetting(queue, key);
    return typeof value === 'string' ? value : undefined;
  };
  const router = await createSimulator(context);
  const results: CheckResult[] = [];
  const unconfirmed: AppQueue[] = [];

  for (const queue of queues) {
    const exchange = text(queue, 'dead-letter-exchange');
    if (queue.role !== 'listed' || exchange === undefined) continue;
    const isConfirmed =
      queueTypeOf(queue) === 'quorum' &&
      text(queue, 'dead-letter-strategy') === 'at-least-once' &&
      text(queue, 'overflow') === 'reject-publish';
    if (!isConfirmed) unconfirmed.push(queue);

    const fixedKey = text(queue, 'dead-letter-routing-key');
    const keys = fixedKey === undefined ? router.routingKeysOf(queue.name) : [fixedKey];
    const lost = keys.filter((key) => !router.reachesQueue(exchange, key));
    if (lost.length === 0) continue;
    const address =
      lost[0] === undefined
        ? `exchange ${quote(exchange)}`
        : describeAddress({ exchange, routingKey: lost[0] });
    const consequence = isConfirmed ? 'They stay stuck in the queue' : 'The broker drops them';
    const message = `Queue ${quote(queue.name)} sends its dead letters to ${address}, which routes them to no queue. ${consequence}.`;
    const fix = 'Declare that exchange and bind a queue to it, or correct deadLetter.';
    results.push(finding('dead-letter-unroutable', message, fix));
  }

  if (unconfirmed.length === 0) return results;
  const risk = `The broker dead-letters from ${formatNames('queue', unconfirmed)} without confirms, so a broker failure can lose rejected or expired messages.`;
  const fix = 'Use type: quorum, with deadLetter.strategy: at-least-once.';
  return [...results, note('dead-letter-unconfirmed', risk, fix)];
}

/** Simulates the broker as it will be once the configuration has been declared. */
async function createSimulator(context: CheckContext): Promise<RoutingSimulator> {
  const { plan, appPlan, queues, matcher, brokerState, inventory } = context;
  const planned: Topology = (inventory ? appPlan : plan).topology;
  const broker: Inventory = {
    exchanges: [...(inventory?.exchanges ?? []), ...planned.filter((step) => step.kind === 'exchange')],
    queues: [...(inventory?.queues ?? []), ...queues],
    bindings: [...(inventory?.bindings ?? []), ...planned.filter((step) => step.kind === 'binding')].filter(
      ({ source }) => !isLadderExchange(source),
    ),
  };
  if (inventory) return new RoutingSimulator(broker, matcher, () => true);

  // An existing exchange may have unlisted bindings, so over AMQP only a missing exchange is certain to be a problem.
  const absent = new Set<string>();
  for (const { arguments: args, role } of queues) {
    const name = args['x-dead-letter-exchange'];
    if (role !== 'listed' || typeof name !== 'string' || name === '') continue;
    if (!(await brokerState.exists({ kind: 'exchange', name }))) absent.add(name);
  }
  return new RoutingSimulator(broker, matcher, (name) => absent.has(name));
}

/** Simulates RabbitMQ's routing. A binding that depends on message content, such as headers, is assumed to match. */
class RoutingSimulator {
  constructor(
    private readonly broker: Inventory,
    private readonly matcher: PolicyMatcher,
    private readonly knowsAllBindings: (exchange: string) => boolean,
  ) {}

  /** Lists the routing keys that a queue's messages can have. `undefined` means that a binding allows many keys. */
  routingKeysOf(queue: string): (string | undefined)[] {
    const bindings = this.broker.bindings.filter(
      ({ destination: { kind, name } }) => kind === 'queue' && name === queue,
    );
    if (bindings.length === 0) return [queue];
    return bindings.map(({ routingKey }) => (/^$|[*#]/.test(routingKey) ? undefined : routingKey));
  }

  reachesQueue(name: string, key: string | undefined, visited: Set<string> = new Set()): boolean {
    if (!this.knowsAllBindings(name)) return true;
    if (name === '') return key === undefined || this.broker.queues.some((queue) => queue.name === key);
    const exchange = this.broker.exchanges.find((each) => each.name === name);
    if (!exchange || visited.has(name)) return false;
    visited.add(name);
    const matching = this.broker.bindings.filter(
      (binding) => binding.source === name && bindingMatches(exchange.type, binding, key),
    );
    if (matching.length > 0) {
      return matching.some(
        ({ destination: to }) => to.kind === 'queue' || this.reachesQueue(to.name, key, visited),
      );
    }
    const alternate = this.matcher.effectiveSetting(exchange, 'alternate-exchange').value;
    return typeof alternate === 'string' && this.reachesQueue(alternate, key, visited);
  }
}

function bindingMatches(type: string, { routingKey }: BindingDeclaration, key: string | undefined): boolean {
  if (key === undefined) return true;
  if (type === 'topic') return matchesTopic(wordsOf(routingKey), wordsOf(key));
  return type !== 'direct' || routingKey === key;
}
