import type { StandardSchemaV1 } from '@standard-schema/spec';
import { type Contract, isContract, payloadSchemaOf } from '../message/contract.js';

/** The two ways to say what goes where: by exchange and routing key, or by a contract. */
export type CallArguments<Options> =
  | [exchange: string, routingKey: string, payload: unknown, options?: Options]
  | [contract: Contract, payload: unknown, options?: Options];

export interface PublishCall<Options> {
  readonly exchange: string;
  readonly routingKey: string;
  readonly payload: unknown;
  readonly options: Partial<Options>;
  readonly contract?: Contract;
  readonly schema?: StandardSchemaV1;
  /** A connection that the call waits for under its deadline, and whose failure is the call's. */
  readonly connecting?: Promise<void>;
}

export function parseCallArguments<Options>(args: CallArguments<Options>): PublishCall<Options> {
  if (!usesContract(args))
    return { exchange: args[0], routingKey: args[1], payload: args[2], options: args[3] ?? {} };
  const [contract, payload, options] = args;
  const { exchange, routingKey } = contract;
  return {
    exchange,
    routingKey,
    payload,
    options: options ?? {},
    contract,
    schema: payloadSchemaOf(contract),
  };
}

function usesContract<Options>(args: CallArguments<Options>): args is [Contract, unknown, Options?] {
  return isContract(args[0]);
}
