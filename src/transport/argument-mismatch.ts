import type { ExchangeDeclaration, QueueDeclaration } from '../topology/declaration.js';
import { type Difference, TRUNCATED_VALUE } from './maintenance.js';

type Declared = ExchangeDeclaration | QueueDeclaration;

/** Maps RabbitMQ's names for the declaration fields that are not `x-` arguments to our property names. */
const FIELDS = new Map([
  ['durable', 'durable'],
  ['auto_delete', 'autoDelete'],
  ['internal', 'internal'],
  ['type', 'type'],
]);

const TYPED_VALUE = /^the value '(.*)' of type '(\w+)'$/s;

/** Parses RabbitMQ's "inequivalent arg" error for a declaration. Returns undefined for any other error text. */
export function parseArgumentMismatch(text: string, declared: Declared): Difference | undefined {
  const [, setting] = /inequivalent arg '([^']+)'/.exec(text) ?? [];
  if (setting === undefined) return undefined;
  const field = FIELDS.get(setting);
  const wanted: unknown = field ? Reflect.get(declared, field) : declared.arguments[setting];
  if (field && typeof wanted === 'boolean') return { setting, wanted, found: !wanted };
  const [, current = ''] = /: received .* but current is (.*)$/s.exec(text) ?? [];
  const defaultValue = setting === 'x-queue-type' ? 'classic' : undefined;
  return { setting, wanted, found: current === 'none' ? defaultValue : parseValue(current, wanted) };
}

/** Returns the declaration with the broker's value for the mismatched setting, or undefined if that was truncated. */
export function withBrokerValue(declared: Declared, { setting, found }: Difference): Declared | undefined {
  if (found === TRUNCATED_VALUE) return undefined;
  const field = FIELDS.get(setting);
  return field
    ? { ...declared, [field]: found }
    : { ...declared, arguments: { ...declared.arguments, [setting]: found } };
}

/** RabbitMQ's error text omits the type of the current value when it equals the type of the value we sent. */
function parseValue(current: string, wanted: unknown): unknown {
  const [, text = /^'(.*)'$/s.exec(current)?.[1], type] = TYPED_VALUE.exec(current) ?? [];
  if (text === undefined) return TRUNCATED_VALUE;
  if (type ? type === 'longstr' : typeof wanted === 'string') return text;
  if (text === 'true' || text === 'false') return text === 'true';
  return Number.isFinite(Number(text)) ? Number(text) : text;
}
