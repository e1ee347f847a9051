import { isContract } from '../../message/contract.js';
import { describeAddress } from '../../message/message.js';
import { type Plan, type QueuePlan, resolveAddress } from '../../topology/plan.js';
import { traceRoute } from '../../topology/trace-route.js';
import { invalidHandler } from './handler-router.js';
import type { Handler } from './handler.js';

/**
 * Returns the routing keys with which a contract's messages reach the handler's queue, directly or by dead-lettering.
 * Returns undefined if the handler has no contract. Throws `INVALID_CONFIG` if no binding delivers them.
 */
export function contractRoutingKeys(handler: Handler, queue: QueuePlan, plan: Plan): string[] | undefined {
  const { message: contract, routingKey, schema } = handler.options;
  if (contract === undefined) return undefined;
  const configError = (problem: string): Error => invalidHandler(handler, queue, problem);

  const [kind, factory] = handler.responder ? ['rpc', 'defineRpc'] : ['message', 'defineMessage'];
  if (!isContract(contract) || contract.kind !== kind)
    throw configError(`message must be made by ${factory}`);
  if (routingKey !== undefined || schema !== undefined)
    throw configError('its contract gives the routing key and the schema; remove those options');

  const address = resolveAddress(plan, contract.exchange, contract.routingKey);
  const keys = traceRoute(plan.routing, address)
    .filter((hop) => hop.kind === 'queue' && hop.name === queue.name)
    .map((hop) => hop.routingKey);
  if (keys.length > 0) return keys[0] === address.routingKey ? [address.routingKey] : keys;
  // A queue that another service declares may have bindings that are not in this configuration.
  if (!queue.declare && queue.bindings.length === 0) return [address.routingKey];
  throw configError(
    `no binding delivers its contract's messages, which go to ${describeAddress(contract)}. ` +
      'Add that binding to the queue, or correct the contract',
  );
}
