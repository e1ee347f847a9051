import type { StandardJSONSchemaV1, StandardSchemaV1 } from '@standard-schema/spec';
import type { BindingSettings, ExchangeSettings } from '../config/settings.js';
import type { HandlerSummary } from '../message/contract.js';
import type { Plan, QueuePlan } from '../topology/plan.js';

/** The `info` section of an AsyncAPI document. */
export interface AsyncApiInfo {
  /** The document's title. Defaults to `RabbitMQ topology`. */
  readonly title?: string;
  /** The document's version. Defaults to `1.0.0`. */
  readonly version?: string;
  readonly description?: string;
}

type Json = Record<string, unknown>;

interface Channel extends Json {
  readonly messages: Json;
}

const AMQP_BINDING = { bindingVersion: '0.3.0' };

/** Builds an AsyncAPI 3 document with a channel for each exchange and queue, and an operation for each handler. */
export function buildAsyncApiDocument(
  plan: Plan,
  handlers: readonly HandlerSummary[],
  info: AsyncApiInfo,
  vhost: string | undefined = plan.settings.connection.nodes[0]?.vhost,
): Json {
  const vhostField = vhost === undefined ? {} : { vhost };
  const nextId = createIdGenerator();
  const channels: Record<string, Channel> = {};
  const operations: Json = {};
  const schemas: Json = {};

  const addChannel = (label: string, channel: Json): string => {
    const id = nextId(label);
    channels[id] = { ...channel, messages: {} };
    return id;
  };
  const addMessage = (
    channel: string,
    label: string,
    contentType?: string,
    schema?: StandardSchemaV1,
  ): Json => {
    const id = nextId(label);
    const payload = toJsonSchema(schema, `#/components/schemas/${id}`);
    if (payload) schemas[id] = payload;
    channels[channel]!.messages[id] = {
      ...(contentType && { contentType }),
      ...(payload && { payload: { $ref: `#/components/schemas/${id}` } }),
    };
    return {
      channel: { $ref: `#/channels/${channel}` },
      messages: [{ $ref: `#/channels/${channel}/messages/${id}` }],
    };
  };

  for (const exchange of plan.exchanges.values())
    addChannel(`exchange.${exchange.key}`, exchangeChannel(exchange, vhostField));
  const queues = new Map<string, string>();
  for (const [key, queue] of plan.queues)
    queues.set(key, addChannel(`queue.${key}`, queueChannel(plan, queue, vhostField)));
  let replies: string | undefined;
  for (const { name, queue, routingKeys, answers, payload, reply } of handlers) {
    const { contentType } = plan.queues.get(queue)!.consume;
    const answer = (): Json => ({
      address: { location: '$message.header#/replyTo' },
      ...addMessage(
        (replies ??= addChannel('replies', { address: null })),
        `${name}.reply`,
        contentType,
        reply,
      ),
    });
    operations[nextId(name)] = {
      action: 'receive',
      title: name,
      ...addMessage(queues.get(queue)!, `${name}.message`, contentType, payload),
      ...(answers && { reply: answer() }),
      'x-routing-keys': routingKeys,
    };
  }

  const { title = 'RabbitMQ topology', version = '1.0.0', description } = info;
  return {
    asyncapi: '3.0.0',
    info: { title, version, ...(description !== undefined && { description }) },
    channels,
    operations,
    components: { schemas },
  };
}

function exchangeChannel(exchange: ExchangeSettings, vhostField: Json): Json {
  const { name, type, durable, autoDelete, alternateExchange, bindings } = exchange;
  // AsyncAPI's AMQP binding only allows the built-in exchange types, so a plugin's type (`x-...`) is left out.
  const details = { name, ...(!type.startsWith('x-') && { type }), durable, autoDelete, ...vhostField };
  return {
    address: channelAddress(name),
    bindings: { amqp: { is: 'routingKey', exchange: details, ...AMQP_BINDING } },
    ...bindingsExtension(bindings),
    ...(alternateExchange !== undefined && { 'x-alternate-exchange': alternateExchange }),
  };
}

function queueChannel({ routing, settings }: Plan, queue: QueuePlan, vhostField: Json): Json {
  const { key, type, durable, exclusive, autoDelete, bindings, perInstance } = queue;
  // For a `perInstance` queue, use the configured name, which does not include this app instance's id.
  const { name } = perInstance ? settings.queues.find((listed) => listed.key === key)! : queue;
  const deadLetter = routing.deadLetterRoute(queue);
  return {
    address: perInstance ? null : channelAddress(name),
    bindings: {
      amqp: { is: 'queue', queue: { name, durable, exclusive, autoDelete, ...vhostField }, ...AMQP_BINDING },
    },
    'x-queue-type': type,
    ...bindingsExtension(bindings),
    ...(deadLetter && { 'x-dead-letter': deadLetter }),
  };
}

/** Headers are written as [name, value] pairs, because an AsyncAPI parser would resolve a header named `$ref`. */
function bindingsExtension(bindings: readonly BindingSettings[]): Json {
  const listed = bindings.map(({ exchange, routingKey, headers, match }) =>
    headers ? { exchange, match, headers: Object.entries(headers) } : { exchange, routingKey },
  );
  return listed.length > 0 ? { 'x-bound-to': listed } : {};
}

/** An AsyncAPI address cannot contain `?` or `#`, and treats braces as a parameter. Such a name gets no address. */
function channelAddress(name: string): string | null {
  return /[{}?#]/.test(name) ? null : name;
}

/** Returns a function that turns labels into unique ids that can be used in a `$ref` without escaping. */
function createIdGenerator(): (label: string) => string {
  const uses = new Map<string, number>();
  return (label): string => {
    const id = label.replace(/[^a-z\d.-]/gi, '-');
    const count = (uses.get(id) ?? 0) + 1;
    uses.set(id, count);
    return count === 1 ? id : `${id}_${count}`;
  };
}

/** Converts the schema's input type, which is what messages contain, to JSON Schema, if its library supports that. */
function toJsonSchema(schema: StandardSchemaV1 | undefined, location: string): Json | undefined {
  const converter = (schema as Partial<StandardJSONSchemaV1> | undefined)?.['~standard']?.jsonSchema;
  const converted = converter?.input({ target: 'draft-07', libraryOptions: { unrepresentable: 'any' } });
  // The schema is embedded in the AsyncAPI document, so its internal `$ref`s must point to its new location.
  const rebaseRef = (key: string, value: unknown): unknown =>
    key === '$ref' && typeof value === 'string' ? value.replace(/^#/, location) : value;
  return converted && (JSON.parse(JSON.stringify({ ...converted, $schema: undefined }, rebaseRef)) as Json);
}
