import { child, entriesOf, isEmpty, type Section, section, type ConfigNode } from './config-node.js';

const ADDRESS_AND_LOGIN = ['url', 'urls', 'host', 'port', 'vhost', 'username', 'password'];
const BACKOFF = ['attempts', 'initial', 'multiplier', 'max'];

/** `over` laid on `base`: sections merge key by key, and anything else is replaced. */
export function merge(
  base: ConfigNode | undefined,
  override: ConfigNode,
  path: readonly string[] = [],
): ConfigNode {
  if (base?.kind === 'section' && isEmpty(override)) return base;
  if (base?.kind !== 'section' || override.kind !== 'section') return override;
  const entries = new Map(base.entries);
  for (const key of supersededKeys(base, override, path)) entries.delete(key);
  for (const [key, value] of entriesOf(override))
    entries.set(key, merge(entries.get(key), value, [...path, key]));
  return section(base.at ? base : override, entries);
}

/** The keys of `base` that say the same thing as `over` in another form, and so cannot stand beside it. */
function supersededKeys(base: Section, override: Section, path: readonly string[]): readonly string[] {
  const sets = (...keys: string[]): boolean => keys.some((key) => override.entries.has(key));
  if (path.length === 1 && path[0] === 'connection') {
    // A bare `tls: true` says no more than a URL's scheme.
    const scheme = sets('url', 'urls') && child(base, 'tls')?.kind === 'scalar' ? ['tls'] : [];
    return sets('url', 'urls', 'host') ? [...ADDRESS_AND_LOGIN, ...scheme] : [];
  }
  if (path.at(-1) !== 'retry' || path.length !== (path[0] === 'defaults' ? 2 : 3)) return [];
  if (sets('delays')) return BACKOFF;
  return sets(...BACKOFF) ? ['delays'] : [];
}
