import { childrenOf, type ConfigNode, entriesOf, isEmpty, type Location, textOf } from '../config-node.js';
import { type Environment, VariableExpander } from '../env-variables.js';

/** Spring's relaxed binding: `virtual-host`, `virtualHost` and `virtual_host` are one name. */
export function canonicalName(name: string): string {
  return name.toLowerCase().replace(/[-_]/g, '');
}

/** A Spring file's values by dotted name, however they were nested or spelled. A later document wins. */
export class SpringProperties {
  readonly variables: VariableExpander;
  private readonly values = new Map<string, ConfigNode>();

  constructor(documents: readonly ConfigNode[], env: Environment) {
    for (const document of documents) this.collect(document, '');
    this.variables = new VariableExpander(env, (name) => textOf(this.values.get(canonicalName(name))));
  }

  /** Returns a property with its variables expanded, or undefined if it is absent or empty. */
  get(name: string): ConfigNode | undefined {
    const value = this.values.get(canonicalName(name));
    return value && !isEmpty(value) ? this.variables.replaceIn(value) : undefined;
  }

  has(name: string): boolean {
    return this.values.has(canonicalName(name));
  }

  /** Lists the properties under `prefix`: their canonical names without the prefix, and their locations. */
  below(prefix: string): [string, Location][] {
    const start = `${canonicalName(prefix)}.`;
    return [...this.values]
      .filter(([name]) => name.startsWith(start))
      .map(([name, { path, keyAt }]) => [name.slice(start.length), { path, at: keyAt }]);
  }

  /** The location of the property `prefix`, or of the first property under it. Undefined if there is none. */
  find(prefix: string): Location | undefined {
    return this.values.get(canonicalName(prefix)) ?? this.below(prefix)[0]?.[1];
  }

  private collect(tree: ConfigNode, prefix: string): void {
    for (const [key, value] of entriesOf(tree)) {
      // Property names are cut at 255 characters, or a huge key would be copied into every name nested under it.
      const name = (prefix + canonicalName(key)).slice(0, 255);
      if (value.kind === 'section' && value.entries.size > 0) this.collect(value, `${name}.`);
      else this.values.set(name, value);
    }
  }
}

/** The items of a YAML list, or of a comma-separated value. */
export function itemsOf(tree: ConfigNode | undefined): string[] {
  return (tree?.kind === 'list' ? childrenOf(tree) : [tree])
    .flatMap((item) => textOf(item)?.split(',') ?? [])
    .map((item) => item.trim())
    .filter((item) => item !== '');
}

export function hasRabbitProperties(properties: SpringProperties): boolean {
  return ['spring.rabbitmq', 'rabbitmq', 'mqconfig'].some((prefix) => properties.find(prefix));
}
