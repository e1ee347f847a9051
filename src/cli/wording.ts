import { quote } from '../message/message.js';
import type { BindingDeclaration, Target } from '../topology/declaration.js';
import { type Difference, OTHER_VALUE } from '../transport/maintenance.js';

export function describe(object: Target | BindingDeclaration): string {
  if (object.kind !== 'binding') return `${object.kind} ${quote(object.name)}`;
  const { source, destination, routingKey, arguments: args } = object;
  const hasArguments = Object.keys(args).length > 0;
  const key = routingKey === '' && hasArguments ? '' : ` with key ${quote(routingKey)}`;
  const criteria = hasArguments ? `${key} on ${JSON.stringify(args)}` : key;
  return `binding from exchange ${quote(source)} to ${describe(destination)}${criteria}`;
}

export function describeDifference({ setting, wanted, found }: Difference): string {
  const show = (value: unknown): string =>
    value === OTHER_VALUE ? 'another value' : (JSON.stringify(value) ?? 'not set');
  return `${setting} is ${show(found)} on the broker, and ${show(wanted)} in the file`;
}

/** For JSON, which has no `undefined`. */
export function withNulls(differences: readonly Difference[]): Difference[] {
  return differences.map(({ setting, wanted = null, found = null }) => ({ setting, wanted, found }));
}

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : 's'}`;
}
