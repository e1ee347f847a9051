import { UNREPLACED_PLACEHOLDER } from './maven-placeholders.js';
import type { Problems } from '../problems.js';
import { rootSchema } from '../schema.js';
import {
  childrenOf,
  descendants,
  entriesOf,
  isEmpty,
  type NodeLocation,
  textOf,
  type ConfigNode,
} from '../config-node.js';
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
  below(prefix: string): [string, NodeLocation][] {
    const start = `${canonicalName(prefix)}.`;
    return [...this.values]
      .filter(([name]) => name.startsWith(start))
      .map(([name, { path, keyAt }]) => [name.slice(start.length), { path, at: keyAt }]);
  }

  /** The location of the property `prefix`, or of the first property under it. Undefined if there is none. */
  find(prefix: string): NodeLocation | undefined {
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

/** The documents that Spring would apply under the active profiles. */
export function activeDocuments(
  documents: readonly ConfigNode[],
  env: Environment,
  problems: Problems,
): ConfigNode[] {
  const conditions = documents.map((document) => {
    const properties = new SpringProperties([document], env);
    const platform = properties.get('spring.config.activate.on-cloud-platform');
    if (platform && hasRabbitProperties(properties)) {
      problems.add(platform, 'activation by cloud platform is not supported; use on-profile');
    }
    return (
      platform ?? properties.get('spring.config.activate.on-profile') ?? properties.get('spring.profiles')
    );
  });
  if (conditions.every((condition) => !condition)) return [...documents];

  const common = documents.filter((_document, index) => !conditions[index]);
  const conditional = documents.filter((_document, index) => conditions[index]);
  const isRelevant = affectsRabbitConfig(conditional, documents);
  const active = activeProfiles(new SpringProperties(common, env), env, (value) => {
    if (value.error !== UNREPLACED_PLACEHOLDER) problems.add(value, value.error!);
    else if (isRelevant)
      problems.add(
        value,
        'this Maven placeholder is not replaced; use the built file, or set SPRING_PROFILES_ACTIVE',
      );
  });
  return documents.filter((_document, index) => {
    const condition = conditions[index];
    if (!condition) return true;
    const profiles = itemsOf(condition);
    if (condition.error || profiles.some((profile) => /[&|()]/.test(profile))) {
      problems.add(
        condition,
        condition.error ?? 'profile expressions are not supported; list names, or !name',
      );
    }
    return profiles.some((name) => (name.startsWith('!') ? !active.has(name.slice(1)) : active.has(name)));
  });
}

export function hasRabbitProperties(properties: SpringProperties): boolean {
  return ['spring.rabbitmq', 'rabbitmq', 'mqconfig'].some((prefix) => properties.find(prefix));
}

/** Whether these documents contain RabbitMQ settings, or a property that some `${variable}` refers to. */
function affectsRabbitConfig(documents: readonly ConfigNode[], all: readonly ConfigNode[]): boolean {
  const properties = new SpringProperties(documents, {});
  const texts = all.flatMap((other) => [...descendants(other)].flatMap((value) => textOf(value) ?? []));
  const variables = new Set(texts.flatMap((text) => text.match(/(?<=\$\{)[\w.-]+/g) ?? []));
  return (
    hasRabbitProperties(properties) ||
    documents.flatMap(entriesOf).some(([key]) => Object.hasOwn(rootSchema.out.shape, key)) ||
    [...variables].some((name) => properties.has(name))
  );
}

function activeProfiles(
  properties: SpringProperties,
  env: Environment,
  report: (invalid: ConfigNode) => void,
): Set<string> {
  const read = (name: string): string[] => {
    const value = properties.get(`spring.profiles.${name}`);
    for (const part of value ? descendants(value) : []) if (part.error) report(part);
    return itemsOf(value);
  };
  const chosen = env.SPRING_PROFILES_ACTIVE?.match(/[^\s,]+/g) ?? read('active');
  const active = new Set([...chosen, ...read('include')]);
  if (active.size === 0) for (const name of read('default')) active.add(name);
  if (active.size === 0) active.add('default');
  for (const name of active) for (const member of read(`group.${name}`)) active.add(member);
  return active;
}
