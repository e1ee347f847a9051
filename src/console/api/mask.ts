import type { Mask } from '../../admin/dead-letters/mask.js';
import { isPlainObject } from '../../message/header-table.js';
import type { MessageHeaders } from '../../message/message.js';
import { ignore } from '../../util/async.js';
import type { ConsoleSource } from './source.js';

export function maskOf({ redact, redactHeaders }: ConsoleSource): Mask | undefined {
  if (!redact && !redactHeaders) return undefined;
  const headers = (all: MessageHeaders): MessageHeaders => {
    try {
      const shown = redactHeaders!(copyOf(all) as Record<string, unknown>);
      if (shown instanceof Promise) shown.catch(ignore);
      return isPlainObject(shown) ? shown : {};
    } catch {
      return {};
    }
  };
  return { hidesPayload: redact !== undefined, headers: redactHeaders && headers };
}

/** Unlike `structuredClone`, this keeps a Buffer a Buffer. A replay sends the original, which must not change. */
function copyOf(value: unknown): unknown {
  if (Buffer.isBuffer(value)) return Buffer.from(value);
  if (Array.isArray(value)) return value.map(copyOf);
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, copyOf(inner)]));
}
