import { byKey, type Definition, resolveEach } from './definitions.js';
import { nearest, type Problems, quote, type Report } from './problems.js';
import type { StatedBinding, StatedExchange } from './schema.js';
import type { BindingSettings, ExchangeSettings } from './settings.js';
import { child, type Path } from './tree.js';

/** The exchanges that every broker has, with their types. */
export const BUILT_IN: ReadonlyMap<string, string> = new Map([
  ['amq.direct', 'direct'],
  ['amq.fanout', 'fanout'],
  ['amq.topic', 'topic'],
  ['amq.headers', 'headers'],
  ['amq.match', 'headers'],
  ['amq.rabbitmq.trace', 'topic'],
  ['amq.rabbitmq.log', 'topic'],
  ['amq.rabbitmq.event', 'topic'],
]);

/** The exchanges of a configuration, and what refers to them. */
export class Exchanges {
  private readonly first: ReadonlyMap<string, Definition<StatedExchange>>;

  constructor(
    private readonly definitions: readonly Definition<StatedExchange>[],
    private readonly problems: Problems,
  ) {
    this.first = byKey(definitions);
  }

  resolve(declare: boolean): ExchangeSettings[] {
    return resolveEach(this.definitions, (definition) => this.resolveOne(definition, declare), this.problems);
  }

  /** The name on the broker of the exchange with this key. */
  nameOf(key: string, path: Path, report: Report): string {
    const name = this.first.get(key)?.name ?? (BUILT_IN.has(key) ? key : undefined);
    if (name !== undefined) return name;
    if (key === '') {
      report(path, 'the default exchange takes no bindings; name another');
      return key;
    }
    const meant =
      this.definitions.find((definition) => definition.name === key)?.key ??
      nearest(key, [...this.first.keys(), ...(key.startsWith('amq.') ? BUILT_IN.keys() : [])]);
    const advice = meant
      ? `did you mean ${quote(meant)}?`
      : 'add it, with declare: false if another service owns it';
    report(path, `${quote(key)} is not a key of exchanges; ${advice}`);
    return key;
  }

  bindings(stated: readonly StatedBinding[] = [], report: Report): BindingSettings[] {
    return stated.flatMap((binding, index) => {
      const here: Report = (path, message) => report(['bindings', index, ...path], message);
      const exchange = this.nameOf(binding.exchange, ['exchange'], here);
      const type = this.typeOf(binding.exchange);
      checkBinding(binding, type, here);
      const { headers, match = 'all', routingKey = [''] } = binding;
      if (headers) return [{ exchange, routingKey: '', headers, match }];
      return [...new Set(type === 'fanout' ? [''] : routingKey)].map((key) => ({
        exchange,
        routingKey: key,
      }));
    });
  }

  /** A test of whether a binding may get what is sent to `from` with this routing key, or with any if undefined. */
  routeFrom(from: string, routingKey: string | undefined): (binding: StatedBinding) => boolean {
    const passes = (binding: StatedBinding): boolean =>
      routingKey === undefined || accepts(binding, this.typeOf(binding.exchange), routingKey);
    const onward = new Map<string, Set<string>>();
    for (const { key, stated } of this.first.values()) {
      for (const { exchange } of stated.bindings?.filter(passes) ?? []) {
        onward.set(exchange, (onward.get(exchange) ?? new Set<string>()).add(key));
      }
    }
    const reached = new Set([from]);
    for (const key of reached) for (const next of onward.get(key) ?? []) reached.add(next);
    return (binding) => reached.has(binding.exchange) && passes(binding);
  }

  /** Undefined where it is not known, as for another service's exchange that states none. */
  private typeOf(key: string): string | undefined {
    const definition = this.first.get(key);
    if (!definition) return BUILT_IN.get(key);
    const { stated, tree, name } = definition;
    const unknown = stated.declare === false || tree.rejected || child(tree, 'type')?.rejected;
    return stated.type ?? BUILT_IN.get(name) ?? (unknown ? undefined : 'topic');
  }

  private resolveOne(
    { key, name, stated, tree }: Definition<StatedExchange>,
    declare: boolean,
  ): ExchangeSettings {
    const report: Report = (path, message) => this.problems.addAt(tree, path, message);
    const alternate = stated.alternateExchange;
    if (alternate === key)
      report(['alternateExchange'], 'an exchange cannot be its own alternate; name another');
    if (alternate && stated.arguments?.['alternate-exchange'] !== undefined) {
      report(['arguments', 'alternate-exchange'], 'alternateExchange sets this too; keep one');
    }
    return {
      key,
      name,
      declare: stated.declare ?? declare,
      type: stated.type ?? BUILT_IN.get(name) ?? 'topic',
      durable: stated.durable ?? true,
      autoDelete: stated.autoDelete ?? false,
      internal: stated.internal ?? false,
      ...(alternate && { alternateExchange: this.nameOf(alternate, ['alternateExchange'], report) }),
      bindings: this.bindings(stated.bindings, report),
      arguments: stated.arguments ?? {},
    };
  }
}

function checkBinding(
  { routingKey, headers, match }: StatedBinding,
  type: string | undefined,
  report: Report,
): void {
  const byRoutingKey = type === 'topic' || type === 'direct';
  if (!headers) {
    if (type === 'headers') report(['headers'], 'a headers exchange ignores routing keys; bind with headers');
    else if (match) report(['match'], 'match goes with headers; remove it');
    if (byRoutingKey && !routingKey) {
      report(
        ['routingKey'],
        `a binding to a ${type} exchange needs a routing key; add one, in quotes if it is '#'`,
      );
    }
    return;
  }
  if (byRoutingKey || type === 'fanout') {
    report(['headers'], `a ${type} exchange ignores headers; remove them, or make it a headers exchange`);
  } else if (routingKey) {
    report(['routingKey'], 'a binding has a routing key or headers; keep one');
  }
  if (Object.hasOwn(headers, 'x-match'))
    report(['headers', 'x-match'], 'match sets this; write match: all or any');
}

/** Errs towards yes: the words between two `#` are not compared. */
function accepts(
  { routingKey: patterns }: StatedBinding,
  type: string | undefined,
  routingKey: string,
): boolean {
  if (!patterns || (type !== 'direct' && type !== 'topic')) return true;
  if (type === 'direct') return patterns.includes(routingKey);
  const words = routingKey.split('.');
  return patterns.some((pattern) => {
    const parts = pattern.split('.');
    const fits = (some: string[], to: string[]): boolean =>
      some.every((part, i) => part === '*' || part === to[i]);
    if (!parts.includes('#')) return parts.length === words.length && fits(parts, words);
    const tail = parts.slice(parts.lastIndexOf('#') + 1);
    return fits(parts.slice(0, parts.indexOf('#')), words) && fits(tail.toReversed(), words.toReversed());
  });
}
