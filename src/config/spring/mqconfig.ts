import { escape, type Problems } from '../problems.js';
import type { SpringProperties } from './properties.js';
import { list, type Location, scalar, section, textOf, type ConfigNode } from '../config-node.js';

const ROLES = [
  'delayqueue',
  'delayroutingkey',
  'queue',
  'routingkey',
  'exchange',
  'delayttl',
  'ttl',
] as const;
const MAX_KEYS = 1000;

type Role = (typeof ROLES)[number];

/** The `mqconfig` keys that share a prefix, such as `order_queue` and `order_routing_key`. */
type KeyGroup = Partial<Record<Role, ConfigNode>>;

/** Converts a Spring app's `mqconfig` section to `exchanges` and `queues`, keyed by their broker names. */
export function mqconfigTopology(properties: SpringProperties, problems: Problems): [string, ConfigNode][] {
  const location = properties.find('mqconfig');
  if (!location) return [];
  const whole = properties.get('mqconfig');
  if (whole && whole.kind !== 'section') problems.add(whole, 'this is not a section; put its keys below it');
  if (properties.below('mqconfig').length > MAX_KEYS) {
    problems.add(location, `mqconfig has more than ${MAX_KEYS} keys; split the file`);
    return [];
  }
  return new MqconfigConverter(readKeyGroups(properties), problems).topology(location);
}

function readKeyGroups(properties: SpringProperties): Map<string, KeyGroup> {
  const groups = new Map<string, KeyGroup>();
  for (const [key] of properties.below('mqconfig')) {
    const name = key.replaceAll('.', '');
    const role = ROLES.find((suffix) => name.endsWith(suffix));
    const value = properties.get(`mqconfig.${key}`);
    if (!role || !value) continue;
    const prefix = name.slice(0, -role.length);
    groups.set(prefix, { ...groups.get(prefix), [role]: value });
  }
  return groups;
}

class MqconfigConverter {
  private readonly exchanges = new Map<string, ConfigNode>();
  private readonly queues = new Map<string, ConfigNode>();

  constructor(
    private readonly groups: ReadonlyMap<string, KeyGroup>,
    private readonly problems: Problems,
  ) {}

  topology(location: Location): [string, ConfigNode][] {
    for (const { exchange } of this.groups.values()) {
      const name = exchange && this.nameOf(exchange);
      if (exchange && name)
        this.exchanges.set(name, section(exchange, [['type', scalar(exchange, 'topic')]]));
    }
    for (const [prefix, group] of this.groups) this.addGroup(prefix, group);
    return [
      ['exchanges', section(location, this.exchanges)],
      ['queues', section(location, this.queues)],
    ];
  }

  private addGroup(prefix: string, group: KeyGroup): void {
    const delayed = group.delayqueue ?? group.delayroutingkey;
    const queueKey = delayed ?? group.queue;
    if (!queueKey) return;
    const required = (value: ConfigNode | undefined, key: string): ConfigNode | undefined => {
      if (!value) this.problems.add(queueKey, `mqconfig has no ${key} to go with this key; add it`);
      return value;
    };
    const writtenPrefix = escape(
      String(queueKey.path.at(-1))
        .slice(0, 80)
        .replace(/[-_]?(delay[-_]?)?(queue|routing[-_]?key)$/i, ''),
    );
    const exchange = this.exchangeFor(prefix, queueKey);
    const queue = required(group.queue, `${writtenPrefix}_queue`);
    const routingKey = required(group.routingkey, `${writtenPrefix}_routing_key`);
    if (delayed) {
      const messageTtl = required(group.delayttl ?? group.ttl ?? this.groups.get('')?.ttl, 'ttl');
      const deadLetter = exchange && section(queueKey, Object.entries({ exchange, routingKey }));
      const delayQueue = required(group.delayqueue, `${writtenPrefix}_delay_queue`);
      const delayKey = required(group.delayroutingkey, `${writtenPrefix}_delay_routing_key`);
      if (delayQueue) this.addQueue(delayQueue, exchange, delayKey, { messageTtl, deadLetter });
    }
    if (queue) this.addQueue(queue, exchange, routingKey, {});
  }

  private addQueue(
    queue: ConfigNode,
    exchange: ConfigNode | undefined,
    routingKey: ConfigNode | undefined,
    settings: Record<string, ConfigNode | undefined>,
  ): void {
    const name = this.nameOf(queue);
    if (!name) return;
    if (this.queues.has(name)) this.problems.add(queue, 'another key has the same queue name; rename one');
    const binding = exchange && routingKey && section(queue, Object.entries({ exchange, routingKey }));
    const bindings = binding && list(queue, [binding]);
    const keys = { type: scalar(queue, 'classic'), durable: scalar(queue, true), bindings, ...settings };
    this.queues.set(name, section(queue, Object.entries(keys)));
  }

  /** Picks a queue's exchange: the only one, or else the one whose key shares the longest prefix with the queue's. */
  private exchangeFor(prefix: string, queueKey: ConfigNode): ConfigNode | undefined {
    const shared = (other: string): number => {
      let length = 0;
      while (length < prefix.length && prefix[length] === other[length]) length++;
      return other === prefix ? Infinity : length;
    };
    const [best, second] = [...this.groups]
      .flatMap(([other, { exchange }]) => (exchange ? [{ exchange, score: shared(other) }] : []))
      .sort((a, b) => b.score - a.score);
    // A common prefix of fewer than three letters could be a coincidence, so it does not count as a match.
    if (best && (!second || (best.score > second.score && best.score >= Math.min(3, prefix.length)))) {
      return textOf(best.exchange) ? best.exchange : undefined;
    }
    this.problems.add(
      queueKey,
      best
        ? 'it is unclear which *_exchange this queue uses; give both keys the same prefix'
        : 'mqconfig has no *_exchange to go with this key; add one',
    );
    return undefined;
  }

  private nameOf(tree: ConfigNode): string | undefined {
    const name = textOf(tree);
    if (!name) this.problems.add(tree, tree.error ?? 'this value is not a name; use the name on the broker');
    return name;
  }
}
