import { isPlainObject } from '../message/header-table.js';
import { type Validated, validate, omitUndefined } from './validate.js';
import { resolveConnection } from './connection-settings.js';
import { firstByKey, type Definitions, readDefinitions } from './topology-definitions.js';
import { ExchangeResolver } from './exchange-resolver.js';
import { Problems } from './problems.js';
import { moveArgumentsToKeys } from './raw-queue-arguments.js';
import { QueueResolver } from './queue-resolver.js';
import type { RabbitConfig, TopologyConfig } from './rabbit-config.js';
import { resolveSchedules } from './schedule-resolver.js';
import { rootSchema, type QueueInput, type RootInput, topologySchema } from './schema.js';
import type { Settings } from './settings.js';
import { readSource } from './read-source.js';
import { MIB } from './text-file.js';
import { child, descendants, entriesOf, filterKeys, section, type ConfigNode } from './config-node.js';
import type { Environment } from './env-variables.js';

/** YAML files, an object of the same shape, or both. Each file overrides the earlier ones, and `config` overrides all. */
export interface ConfigSource {
  readonly file?: string | readonly string[];
  readonly config?: RabbitConfig;
}

/** A configuration source that may contain only exchanges and queues, as `forFeature` takes. */
export interface TopologySource {
  readonly file?: string | readonly string[];
  readonly config?: TopologyConfig;
}

interface LoadOptions {
  readonly features?: readonly TopologySource[];
  /** Where variables are looked up. Default: `process.env`. */
  readonly env?: Environment;
  /** For callers that never connect: a missing broker address or an unset variable in it is then not an error. */
  readonly connectionOptional?: boolean;
}

/** Validated, immutable settings. Loading throws a single `INVALID_CONFIG` error that lists every problem. */
export class Configuration {
  private constructor(
    readonly settings: Settings,
    private readonly definitions: Definitions,
    private readonly defaults: Validated<QueueInput>,
    private readonly environment: () => Environment,
  ) {
    deepFreeze(settings);
  }

  static load(source: ConfigSource, options: LoadOptions = {}): Configuration {
    const { features = [], env = process.env, connectionOptional = false } = options;
    const problems = new Problems();
    const tree = readSource(source, 'root', env, problems);
    const root = validateRoot(tree ?? section({ path: [] }, []), connectionOptional, problems);
    const connection = resolveConnection(root, connectionOptional || !tree, problems);
    const sources = [tree, ...features.map((feature) => readTopology(feature, env, problems))];
    const definitions = readAllDefinitions(sources, problems);

    const { declare = true, prefix = 'warren', publish, rpc, shutdown, delays, limits } = root.input;
    const defaults = {
      input: omitUndefined(root.input.defaults ?? {}),
      tree: child(root.tree, 'defaults') ?? section({ path: ['defaults'] }, []),
    };
    const messageBytes = limits?.messageBytes ?? 16 * MIB;
    const settings: Settings = {
      connection,
      declare,
      prefix,
      publish: {
        timeout: publish?.timeout ?? 10_000,
        maxPending: publish?.maxPending ?? 100_000,
        maxPendingBytes: publish?.maxPendingBytes ?? 256 * MIB,
      },
      ...(root.input.control && { control: true }),
      ...(root.input.onMismatch && { onMismatch: root.input.onMismatch }),
      ...(root.input.propagate && { propagate: root.input.propagate }),
      rpc: { timeout: rpc?.timeout ?? 10_000 },
      shutdown: { timeout: shutdown?.timeout ?? 25_000 },
      delays: { precision: delays?.precision ?? 1 },
      limits: { messageBytes },
      schedules: resolveSchedules(child(root.tree, 'schedules'), definitions, { messageBytes }, problems),
      ...resolveTopology(definitions, defaults, declare, problems),
    };
    // The environment is wrapped in a function so that logging a Configuration does not print its secrets.
    return new Configuration(settings, definitions, defaults, () => env);
  }

  /**
   * Returns a copy of this configuration with more exchanges and queues, which inherit the same defaults. Existing
   * entries do not change, and may be repeated only with identical settings.
   */
  extend(source: TopologySource): Configuration {
    const problems = new Problems();
    const added = readAllDefinitions([readTopology(source, this.environment(), problems)], problems);
    const definitions = {
      exchanges: [...this.definitions.exchanges, ...added.exchanges],
      queues: [...this.definitions.queues, ...added.queues],
    };
    const { settings, defaults } = this;
    const { exchanges, queues } = resolveTopology(definitions, defaults, settings.declare, problems);
    // Existing queues keep their settings, even one that is now a parking queue: the broker has already declared them.
    const kept = queues.map((queue, index) => settings.queues[index] ?? queue);
    const distinct = {
      exchanges: [...firstByKey(definitions.exchanges).values()],
      queues: [...firstByKey(definitions.queues).values()],
    };
    return new Configuration({ ...settings, exchanges, queues: kept }, distinct, defaults, this.environment);
  }
}

function validateRoot(tree: ConfigNode, isOffline: boolean, problems: Problems): Validated<RootInput> {
  const entries = new Map(entriesOf(tree));
  const defaults = entries.get('defaults');
  if (defaults) entries.set('defaults', moveArgumentsToKeys(defaults, problems));
  const connection = entries.get('connection');
  if (isOffline && connection && [...descendants(connection)].some(({ error }) => error)) {
    entries.delete('connection');
  }
  return validate(rootSchema, section(tree, entries), problems);
}

function readTopology(source: TopologySource, env: Environment, problems: Problems): ConfigNode | undefined {
  const tree = readSource(source, 'topology', env, problems);
  if (!tree) return undefined;
  const isRootOnly = (key: string): boolean =>
    key !== 'exchanges' && key !== 'queues' && Object.hasOwn(rootSchema.out.shape, key);
  for (const [, { path, keyAt }] of entriesOf(filterKeys(tree, isRootOnly))) {
    problems.add({ path, at: keyAt }, 'only exchanges and queues are allowed here; move this key to forRoot');
  }
  const topology = filterKeys(tree, (key) => !isRootOnly(key));
  return validate(topologySchema, topology, problems).tree;
}

function readAllDefinitions(sources: readonly (ConfigNode | undefined)[], problems: Problems): Definitions {
  const readable = sources.filter((tree) => tree !== undefined);
  const definitions = readDefinitions(readable, problems);
  // Stop early if a source is unreadable: every reference to its exchanges would be reported as a false problem.
  if (sources.some((tree) => !tree || child(tree, 'exchanges')?.rejected)) problems.throwIfAny();
  return definitions;
}

function resolveTopology(
  definitions: Definitions,
  defaults: Validated<QueueInput>,
  declare: boolean,
  problems: Problems,
): Pick<Settings, 'exchanges' | 'queues'> {
  const exchanges = new ExchangeResolver(definitions.exchanges, problems);
  const topology = {
    exchanges: exchanges.resolve(declare),
    queues: new QueueResolver(definitions.queues, defaults, exchanges, problems).resolve(declare),
  };
  problems.throwIfAny();
  return topology;
}

function deepFreeze(value: unknown): void {
  if (Object.isFrozen(value) || !(Array.isArray(value) || isPlainObject(value))) return;
  for (const inner of Object.values(Object.freeze(value))) deepFreeze(inner);
}
