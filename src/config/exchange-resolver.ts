import { firstByKey, type Definition, resolveEntries } from './topology-definitions.js';
import { closestMatch, type Problems, quote, type ReportProblem } from './problems.js';
import type { BindingInput, ExchangeInput } from './schema.js';
import type { BindingSettings, ExchangeSettings } from './settings.js';
import { child, type Path } from './config-node.js';

/** The exchanges that every broker has, with their types. */
export const BUILT_IN_EXCHANGES: ReadonlyMap<string, string> = new Map([
  ['amq.direct', 'direct'],
  ['amq.fanout', 'fanout'],
  ['amq.topic', 'topic'],
  ['amq.headers', 'headers'],
  ['amq.match', 'headers'],
  ['amq.rabbitmq.trace', 'topic'],
  ['amq.rabbitmq.log', 'topic'],
  ['amq.rabbitmq.event', 'topic'],
]);

/** Resolves the `exchanges` section, and the bindings and other references that name an exchange by its key. */
export class ExchangeResolver {
  private readonly byKey: ReadonlyMap<string, Definition<ExchangeInput>>;

  constructor(
    private readonly definitions: readonly Definition<ExchangeInput>[],
    private readonly problems: Problems,
  ) {
    this.byKey = firstByKey(definitions);
  }

  resolve(declare: boolean): ExchangeSettings[] {
    return resolveEntries(
      this.definitions,
      (definition) => this.resolveOne(definition, declare),
      this.problems,
    );
  }

  /** Returns the broker name of the exchange with this configuration key. Reports an unknown key. */
  nameOf(key: string, path: Path, report: ReportProblem): string {
    const name = this.byKey.get(key)?.name ?? (BUILT_IN_EXCHANGES.has(key) ? key : undefined);
    if (name !== undefined) return name;
    if (key === '') {
      report(path, 'the default exchange cannot have bindings; use another exchange');
      return key;
    }
    const suggestion =
      this.definitions.find((definition) => definition.name === key)?.key ??
      closestMatch(key, [...this.byKey.keys(), ...(key.startsWith('amq.') ? BUILT_IN_EXCHANGES.keys() : [])]);
    const advice = suggestion
      ? `did you mean ${quote(suggestion)}?`
      : 'add it, with declare: false if another service owns it';
    report(path, `${quote(key)} is not defined under exchanges; ${advice}`);
    return key;
  }

  resolveBindings(input: readonly BindingInput[] = [], report: ReportProblem): BindingSettings[] {
    return input.flatMap((binding, index) => {
      const here: ReportProblem = (path, message) => report(['bindings', index, ...path], message);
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

  /** Returns a test for whether a binding can receive messages published to `from`. No routing key means any key. */
  reachableFrom(from: string, routingKey: string | undefined): (binding: BindingInput) => boolean {
    const passes = (binding: BindingInput): boolean =>
      routingKey === undefined || mayMatch(binding, this.typeOf(binding.exchange), routingKey);
    const onward = new Map<string, Set<string>>();
    for (const { key, input } of this.byKey.values()) {
      for (const { exchange } of input.bindings?.filter(passes) ?? []) {
        onward.set(exchange, (onward.get(exchange) ?? new Set<string>()).add(key));
      }
    }
    const reached = new Set([from]);
    for (const key of reached) for (const next of onward.get(key) ?? []) reached.add(next);
    return (binding) => reached.has(binding.exchange) && passes(binding);
  }

  /** The exchange's type, or undefined if unknown, as for a `declare: false` exchange with no configured type. */
  private typeOf(key: string): string | undefined {
    const definition = this.byKey.get(key);
    if (!definition) return BUILT_IN_EXCHANGES.get(key);
    const { input, tree, name } = definition;
    const unknown = input.declare === false || tree.rejected || child(tree, 'type')?.rejected;
    return input.type ?? BUILT_IN_EXCHANGES.get(name) ?? (unknown ? undefined : 'topic');
  }

  private resolveOne(
    { key, name, input, tree }: Definition<ExchangeInput>,
    declare: boolean,
  ): ExchangeSettings {
    const report: ReportProblem = (path, message) => this.problems.addAt(tree, path, message);
    const alternate = input.alternateExchange;
    if (alternate === key)
      report(['alternateExchange'], 'an exchange cannot be its own alternate; use another exchange');
    if (alternate && input.arguments?.['alternate-exchange'] !== undefined) {
      report(['arguments', 'alternate-exchange'], 'alternateExchange sets this too; remove one of them');
    }
    return {
      key,
      name,
      declare: input.declare ?? declare,
      type: input.type ?? BUILT_IN_EXCHANGES.get(name) ?? 'topic',
      durable: input.durable ?? true,
      autoDelete: input.autoDelete ?? false,
      internal: input.internal ?? false,
      ...(alternate && { alternateExchange: this.nameOf(alternate, ['alternateExchange'], report) }),
      bindings: this.resolveBindings(input.bindings, report),
      arguments: input.arguments ?? {},
    };
  }
}

function checkBinding(
  { routingKey, headers, match }: BindingInput,
  type: string | undefined,
  report: ReportProblem,
): void {
  const byRoutingKey = type === 'topic' || type === 'direct';
  if (!headers) {
    if (type === 'headers') report(['headers'], 'a headers exchange ignores routing keys; bind with headers');
    else if (match) report(['match'], 'match applies only with headers; remove it');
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
    report(['routingKey'], 'a binding cannot have both a routing key and headers; remove one');
  }
  if (Object.hasOwn(headers, 'x-match'))
    report(['headers', 'x-match'], 'x-match cannot be set as a header; use match: all or any');
}

/** Whether a binding may match a routing key. False positives are possible: words between two `#` are ignored. */
function mayMatch(
  { routingKey: patterns }: BindingInput,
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
