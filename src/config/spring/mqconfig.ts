import { escape, type Problems } from '../problems.js';
import type { SpringProperties } from './properties.js';
import { list, type NodeLocation, scalar, section, textOf, type ConfigNode } from '../config-node.js';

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

/** The keys that share one `<x>`. */
type KeyGroup = Partial<Record<Role, ConfigNode>>;

/** The `mqconfig` block as our `exchanges` and `queues`, keyed by their names on the broker. */
export function mqconfigTopology(properties: SpringProperties, problems: Problems): [string, ConfigNode][] {
  const origin = properties.find('mqconfig');
  if (!origin) return [];
  const whole = properties.get('mqconfig');
  if (whole && whole.kind !== 'section') problems.add(whole, 'this is not a section; put its keys below it');
  if (properties.below('mqconfig').length > MAX_KEYS) {
    problems.add(origin, `mqconfig has more than ${MAX_KEYS} keys; split the file`);
    return [];
  }
  return new MqconfigConverter(readKeyGroups(properties), problems).topology(origin);
}

function readKeyGroups(properties: SpringProperties): Map<string, KeyGroup> {
  const flows = new Map<string, KeyGroup>();
  for (const [key] of properties.below('mqconfig')) {
    const name = key.replaceAll('.', '');
    const role = ROLES.find((suffix) => name.endsWith(suffix));
    const value = properties.get(`mqconfig.${key}`);
    if (!role || !value) continue;
    const stem = name.slice(0, -role.length);
    flows.set(stem, { ...flows.get(stem), [role]: value });
  }
  return flows;
}

class MqconfigConverter {
  private readonly exchanges = new Map<string, ConfigNode>();
  private readonly queues = new Map<string, ConfigNode>();

  constructor(
    private readonly groups: ReadonlyMap<string, KeyGroup>,
    private readonly problems: Problems,
  ) {}

  topology(origin: NodeLocation): [string, ConfigNode][] {
    for (const { exchange } of this.groups.values()) {
      const name = exchange && this.nameOf(exchange);
      if (exchange && name)
        this.exchanges.set(name, section(exchange, [['type', scalar(exchange, 'topic')]]));
    }
    for (const [stem, flow] of this.groups) this.addGroup(stem, flow);
    return [
      ['exchanges', section(origin, this.exchanges)],
      ['queues', section(origin, this.queues)],
    ];
  }

  private addGroup(stem: string, flow: KeyGroup): void {
    const delayed = flow.delayqueue ?? flow.delayroutingkey;
    const anchor = delayed ?? flow.queue;
    if (!anchor) return;
    const need = (value: ConfigNode | undefined, key: string): ConfigNode | undefined => {
      if (!value) this.problems.add(anchor, `mqconfig has no ${key} to go with this key; add it`);
      return value;
    };
    const x = escape(
      String(anchor.path.at(-1))
        .slice(0, 80)
        .replace(/[-_]?(delay[-_]?)?(queue|routing[-_]?key)$/i, ''),
    );
    const exchange = this.exchangeFor(stem, anchor);
    const queue = need(flow.queue, `${x}_queue`);
    const routingKey = need(flow.routingkey, `${x}_routing_key`);
    if (delayed) {
      const messageTtl = need(flow.delayttl ?? flow.ttl ?? this.groups.get('')?.ttl, 'ttl');
      const deadLetter = exchange && section(anchor, Object.entries({ exchange, routingKey }));
      const delayQueue = need(flow.delayqueue, `${x}_delay_queue`);
      const delayKey = need(flow.delayroutingkey, `${x}_delay_routing_key`);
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
    if (this.queues.has(name))
      this.problems.add(queue, 'another key names the same queue; give each its own');
    const binding = exchange && routingKey && section(queue, Object.entries({ exchange, routingKey }));
    const bindings = binding && list(queue, [binding]);
    const stated = { type: scalar(queue, 'classic'), durable: scalar(queue, true), bindings, ...settings };
    this.queues.set(name, section(queue, Object.entries(stated)));
  }

  /** The only exchange, or else the one whose key starts most like the flow's. */
  private exchangeFor(stem: string, anchor: ConfigNode): ConfigNode | undefined {
    const shared = (other: string): number => {
      let length = 0;
      while (length < stem.length && stem[length] === other[length]) length++;
      return other === stem ? Infinity : length;
    };
    const [best, second] = [...this.groups]
      .flatMap(([other, { exchange }]) => (exchange ? [{ exchange, score: shared(other) }] : []))
      .sort((a, b) => b.score - a.score);
    // Fewer letters than these are shared by chance.
    if (best && (!second || (best.score > second.score && best.score >= Math.min(3, stem.length)))) {
      return textOf(best.exchange) ? best.exchange : undefined;
    }
    this.problems.add(
      anchor,
      best
        ? 'it is unclear which *_exchange this belongs to; start its key and that of its exchange alike'
        : 'mqconfig has no *_exchange to go with this key; add one',
    );
    return undefined;
  }

  private nameOf(tree: ConfigNode): string | undefined {
    const name = textOf(tree);
    if (!name)
      this.problems.add(tree, tree.error ?? 'this value is not a name; write the name on the broker');
    return name;
  }
}
