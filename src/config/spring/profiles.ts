import { type ConfigNode, descendants, entriesOf, textOf } from '../config-node.js';
import type { Environment } from '../env-variables.js';
import type { Problems } from '../problems.js';
import { rootSchema } from '../schema.js';
import { UNREPLACED_PLACEHOLDER } from './maven-placeholders.js';
import { hasRabbitProperties, itemsOf, SpringProperties } from './properties.js';

/** The documents that Spring would apply under the active profiles. */
export function activeDocuments(documents: ConfigNode[], env: Environment, problems: Problems): ConfigNode[] {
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
  if (conditions.every((condition) => !condition)) return documents;

  const common = documents.filter((_document, index) => !conditions[index]);
  const conditional = documents.filter((_document, index) => conditions[index]);
  const isRelevant = affectsRabbitConfig(conditional, documents);
  const active = activeProfiles(new SpringProperties(common, env), env, (value) => {
    const fix = 'use the built file, or set SPRING_PROFILES_ACTIVE';
    if (value.error !== UNREPLACED_PLACEHOLDER) problems.add(value, value.error!);
    else if (isRelevant) problems.add(value, `this Maven placeholder has not been replaced; ${fix}`);
  });
  return documents.filter((_document, index) => {
    const condition = conditions[index];
    if (!condition) return true;
    const profiles = itemsOf(condition);
    if (condition.error) problems.add(condition, condition.error);
    else if (profiles.some((profile) => /[&|()]/.test(profile))) {
      problems.add(condition, 'profile expressions are not supported; list names, or !name');
    }
    return profiles.some((name) => (name.startsWith('!') ? !active.has(name.slice(1)) : active.has(name)));
  });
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
