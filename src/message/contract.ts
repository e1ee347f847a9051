import type { StandardSchemaV1 } from '@standard-schema/spec';
import { RabbitError } from '../util/errors.js';
import { isShortString } from './header-table.js';
import { quote } from './message.js';
import type { PartitionKey } from './partition-key.js';
import {
  errorMethodsFor,
  problemWithErrors,
  type RpcErrorMethods,
  type RpcErrorSchemas,
} from './rpc-errors.js';
import type { ExchangeKey } from './typed-keys.js';
import { isSchema } from './schema-validation.js';

/** Where a contract's messages are published. With the exchange `''`, the routing key is a queue's config key. */
interface ContractAddress {
  readonly exchange: ExchangeKey;
  readonly routingKey: string;
}

/** A message type. A publisher passes a `Sent`, and a handler gets a `Received`, which is the schema's output. */
export interface MessageContract<Sent = unknown, Received = Sent> extends ContractAddress {
  readonly kind: 'message';
  readonly schema?: StandardSchemaV1<Sent, Received>;
  /** Returns the `partitionKey` of each message, from the payload as the publisher passes it. */
  partitionKey?(this: void, payload: Sent): PartitionKey;
}

/** An RPC request type and its reply. The `Received` types are the outputs of the two schemas. */
export interface RpcContract<
  Request = unknown,
  Reply = unknown,
  ReceivedRequest = Request,
  ReceivedReply = Reply,
> extends ContractAddress {
  readonly kind: 'rpc';
  readonly request?: StandardSchemaV1<Request, ReceivedRequest>;
  readonly reply?: StandardSchemaV1<Reply, ReceivedReply>;
  /** The errors that the handler may throw and a caller can expect: the schema of each code's details. */
  readonly errors?: RpcErrorSchemas;
}

type RpcDefinition<Request, Reply, ReceivedRequest, ReceivedReply> = Omit<
  RpcContract<Request, Reply, ReceivedRequest, ReceivedReply>,
  'kind' | 'errors'
>;

export type Contract = MessageContract | RpcContract;

/** Describes a handler's queue, routing keys and schemas, whether they come from a contract or from its options. */
export interface HandlerSummary {
  readonly name: string;
  /** The key of the handler's queue in the configuration. */
  readonly queue: string;
  readonly routingKeys: readonly string[];
  readonly answers: boolean;
  readonly payload?: StandardSchemaV1;
  readonly reply?: StandardSchemaV1;
}

/**
 * Defines a message's exchange, routing key and payload type. A `schema` validates the payload on publish and on
 * delivery. With only a type, as in `defineMessage<Lock>({ exchange, routingKey })`, only the compiler checks it.
 *
 * @throws `INVALID_CONFIG` if the routing key has a wildcard, or the schema is not a Standard Schema.
 */
export function defineMessage<Sent = unknown, Received = Sent>(
  definition: Omit<MessageContract<Sent, Received>, 'kind'>,
): MessageContract<Sent, Received> {
  const { exchange, routingKey, schema, partitionKey } = definition;
  checkDefinition('defineMessage', definition, { schema });
  if (partitionKey !== undefined && typeof partitionKey !== 'function')
    throw new RabbitError('INVALID_CONFIG', 'defineMessage: partitionKey must be a function of the payload.');
  return Object.freeze({
    kind: 'message',
    exchange,
    routingKey,
    schema,
    ...(partitionKey && { partitionKey }),
  });
}

/** With `errors`, the contract also has `error()` to create a declared error, and `isError()` to recognise one. */
export function defineRpc<
  Request = unknown,
  Reply = unknown,
  ReceivedRequest = Request,
  ReceivedReply = Reply,
  Errors extends RpcErrorSchemas = never,
>(
  definition: RpcDefinition<Request, Reply, ReceivedRequest, ReceivedReply> & { readonly errors: Errors },
): RpcErrorMethods<Errors> & RpcContract<Request, Reply, ReceivedRequest, ReceivedReply>;
/** Like `defineMessage`, for an RPC request and its reply. For `stream()`, `reply` describes each item. */
export function defineRpc<
  Request = unknown,
  Reply = unknown,
  ReceivedRequest = Request,
  ReceivedReply = Reply,
>(
  definition: RpcDefinition<Request, Reply, ReceivedRequest, ReceivedReply>,
): RpcContract<Request, Reply, ReceivedRequest, ReceivedReply>;
export function defineRpc(definition: Omit<RpcContract, 'kind'>): RpcContract {
  const { exchange, routingKey, request, reply, errors } = definition;
  checkDefinition('defineRpc', definition, { request, reply }, errors);
  const methods = errors && errorMethodsFor(errors);
  return Object.freeze({ kind: 'rpc', exchange, routingKey, request, reply, ...methods });
}

/** Recognises a contract by its shape, so that contracts from both the ESM and the CommonJS build are accepted. */
export function isContract(value: unknown): value is Contract {
  const kind = (value as Partial<Contract> | null | undefined)?.kind;
  return kind === 'message' || kind === 'rpc';
}

export function payloadSchemaOf(contract: Contract): StandardSchemaV1 | undefined {
  return contract.kind === 'rpc' ? contract.request : contract.schema;
}

export function replySchemaOf(contract: Contract | undefined): StandardSchemaV1 | undefined {
  return contract?.kind === 'rpc' ? contract.reply : undefined;
}

export function errorSchemasOf(contract: Contract | undefined): RpcErrorSchemas | undefined {
  return contract?.kind === 'rpc' ? contract.errors : undefined;
}

function checkDefinition(
  name: string,
  address: ContractAddress,
  schemas: Record<string, unknown>,
  errors: unknown = {},
): void {
  const problem = problemWith(address, schemas) ?? problemWithErrors(errors);
  if (problem) throw new RabbitError('INVALID_CONFIG', `${name}: ${problem}.`);
}

function problemWith(
  { exchange, routingKey }: ContractAddress,
  schemas: Record<string, unknown>,
): string | undefined {
  if (!isShortString(exchange) || !isShortString(routingKey))
    return 'exchange and routingKey must be strings of at most 255 bytes';
  if (routingKey.split('.').some((word) => word === '*' || word === '#'))
    return `${quote(routingKey)} is a pattern. A contract needs the exact routing key that is published`;
  const wrong = Object.keys(schemas).find((key) => schemas[key] !== undefined && !isSchema(schemas[key]));
  return wrong && `${wrong} must be a Standard Schema`;
}
