import {
  child,
  descendants,
  entriesOf,
  isEmpty,
  type Section,
  section,
  textOf,
  type ConfigNode,
} from './config-node.js';

const ADDRESS_AND_LOGIN = ['url', 'urls', 'host', 'port', 'vhost', 'username', 'password'];
const BACKOFF = ['attempts', 'initial', 'multiplier', 'max'];

/** Merges `override` into `base`. Sections merge key by key; lists and single values are replaced. */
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

/** The keys to drop from `base` because `override` sets the same thing in another form, such as `url` for `host`. */
function supersededKeys(base: Section, override: Section, path: readonly string[]): readonly string[] {
  const sets = (...keys: string[]): boolean => keys.some((key) => override.entries.has(key));
  if (path.length === 1 && path[0] === 'connection') {
    // A new URL also replaces a boolean `tls`, because its scheme already says whether to encrypt.
    const scheme = sets('url', 'urls') && child(base, 'tls')?.kind === 'scalar' ? ['tls'] : [];
    const address = sets('url', 'urls', 'host') ? [...ADDRESS_AND_LOGIN, ...scheme] : [];
    return [...address, ...supersededLogin(override)];
  }
  if (path.at(-1) !== 'retry' || path.length !== (path[0] === 'defaults' ? 2 : 3)) return [];
  if (sets('delays')) return BACKOFF;
  return sets(...BACKOFF) ? ['delays'] : [];
}

/** A login by certificate replaces a login by password, and the other way round. A new address alone keeps `auth`. */
function supersededLogin(connection: Section): readonly string[] {
  if (textOf(child(connection, 'auth'))?.trim().toLowerCase() === 'external') return ['password'];
  const urls = ['url', 'urls'].flatMap((key) => child(connection, key) ?? []);
  const hasUrlLogin = urls.some((url) => [...descendants(url)].some((node) => textOf(node)?.includes('@')));
  return hasUrlLogin || connection.entries.has('password') ? ['auth'] : [];
}
