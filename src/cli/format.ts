import { quote } from '../message/message.js';
import type { BindingDeclaration, Target } from '../topology/declaration.js';
import type { Difference } from '../transport/maintenance.js';

export function describeObject(object: Target | BindingDeclaration): string {
  if (object.kind !== 'binding') return `${object.kind} ${quote(object.name)}`;
  const { source, destination, routingKey, arguments: args } = object;
  const hasArguments = Object.keys(args).length > 0;
  const key = routingKey === '' && hasArguments ? '' : ` with key ${quote(routingKey)}`;
  const criteria = hasArguments ? `${key} on ${JSON.stringify(args)}` : key;
  return `binding from exchange ${quote(source)} to ${describeObject(destination)}${criteria}`;
}

/** Replaces `undefined` values with `null`, so that JSON output keeps the `wanted` and `found` keys. */
export function withNulls(differences: readonly Difference[]): Difference[] {
  return differences.map(({ setting, wanted = null, found = null }) => ({ setting, wanted, found }));
}

export function pluralize(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : 's'}`;
}
