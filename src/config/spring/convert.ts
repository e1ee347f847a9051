import { merge } from '../merge.js';
import type { Problems } from '../problems.js';
import { rootSchema, topologySchema } from '../schema.js';
import { mqconfigTopology } from './mqconfig.js';
import { activeDocuments } from './profiles.js';
import { hasRabbitProperties, SpringProperties } from './properties.js';
import { rabbitSettings } from './rabbitmq-keys.js';
import { filterKeys, section, type ConfigNode } from '../config-node.js';
import type { Environment } from '../env-variables.js';

export function isSpringDocument(document: ConfigNode): boolean {
  return hasRabbitProperties(new SpringProperties([document], {}));
}

/** Whether a document has any of Spring's keys, even if none is about RabbitMQ. */
export function hasSpringKeys(document: ConfigNode): boolean {
  const properties = new SpringProperties([document], {});
  return hasRabbitProperties(properties) || properties.find('spring') !== undefined;
}

/** Converts a Spring file to this module's format. Any of this module's own keys in the file take precedence. */
export function fromSpring(
  documents: ConfigNode[],
  isRoot: boolean,
  env: Environment,
  problems: Problems,
): ConfigNode {
  const active = activeDocuments(documents, env, problems);
  const properties = new SpringProperties(active, env);
  const mapped = section(documents[0] ?? { path: [] }, [
    ...(isRoot ? rabbitSettings(properties, problems) : []),
    ...mqconfigTopology(properties, problems),
  ]);
  const moduleKeys = (isRoot ? rootSchema : topologySchema).out.shape;
  return active
    .map((document) =>
      properties.variables.replaceIn(filterKeys(document, (key) => Object.hasOwn(moduleKeys, key))),
    )
    .reduce((base, over) => merge(base, over), mapped);
}
