import { child, entriesOf, isEmpty, type Section, section, type ConfigNode } from './config-node.js';

const ADDRESS_AND_LOGIN = ['url', 'urls', 'host', 'port', 'vhost', 'username', 'password'];
const BACKOFF = ['attempts', 'initial', 'multiplier', 'max'];

/** `over` laid on `base`: sections merge key by key, and anything else is replaced. */
export function merge(
  base: ConfigNode | undefined,
  over: ConfigNode,
  path: readonly string[] = [],
): ConfigNode {
  if (base?.kind === 'section' && isEmpty(over)) return base;
  if (base?.kind !== 'section' || over.kind !== 'section') return over;
  const entries = new Map(base.entries);
  for (const key of supersededKeys(base, over, path)) entries.delete(key);
  for (const [key, value] of entriesOf(over))
    entries.set(key, merge(entries.get(key), value, [...path, key]));
  return section(base.at ? base : over, entries);
}

/** The keys of `base` that say the same thing as `over` in another form, and so cannot stand beside it. */
function supersededKeys(base: Section, over: Section, path: readonly string[]): readonly string[] {
  const states = (...keys: string[]): boolean => keys.some((key) => over.entries.has(key));
  if (path.length === 1 && path[0] === 'connection') {
    // A bare `tls: true` says no more than a URL's scheme.
    const scheme = states('url', 'urls') && child(base, 'tls')?.kind === 'scalar' ? ['tls'] : [];
    return states('url', 'urls', 'host') ? [...ADDRESS_AND_LOGIN, ...scheme] : [];
  }
  if (path.at(-1) !== 'retry' || path.length !== (path[0] === 'defaults' ? 2 : 3)) return [];
  if (states('delays')) return BACKOFF;
  return states(...BACKOFF) ? ['delays'] : [];
}
