import { distance } from 'fastest-levenshtein';
import type { Problems } from '../problems.js';
import { canonicalName, itemsOf, type SpringProperties } from './properties.js';
import {
  descendants,
  type Entry,
  invalidNode,
  list,
  type Location,
  scalar,
  section,
  textOf,
  type ConfigNode,
} from '../config-node.js';
import { toBoolean } from '../value-schemas.js';

type Lookup = (name: string) => ConfigNode | undefined;

const MAX_ADDRESSES = 100;

const ADDRESS = ['host', 'port', 'virtual-host', 'username', 'password', 'addresses', 'ssl.enabled'];
const LISTENER = ['acknowledge-mode', 'prefetch', 'retry.enabled', 'retry.max-attempts', 'retry.max-retries'];
const INTERVALS = ['retry.initial-interval', 'retry.multiplier', 'retry.max-interval'];
const SUPPORTED_KEYS = [
  ...ADDRESS,
  'requested-heartbeat',
  'connection-timeout',
  ...['simple', 'direct'].flatMap((type) =>
    [...LISTENER, ...INTERVALS].map((key) => `listener.${type}.${key}`),
  ),
];

/** Converts Spring's `spring.rabbitmq` keys, or a top-level `rabbitmq`, to `connection` and `defaults`. */
export function rabbitSettings(properties: SpringProperties, problems: Problems): Entry[] {
  const location = properties.find('spring.rabbitmq') ?? properties.find('rabbitmq');
  if (!location) return [];
  const prefix = properties.find('spring.rabbitmq') ? 'spring.rabbitmq' : 'rabbitmq';
  const get: Lookup = (name) => properties.get(`${prefix}.${name}`);
  const here = { path: [prefix], at: location.keyAt ?? location.at };

  const whole = properties.get(prefix);
  if (whole && whole.kind !== 'section') {
    return [['connection', invalidNode(whole, 'this is not a section; nest host and the other keys in it')]];
  }
  reportTypos(properties.below(prefix), problems);
  return [
    ['connection', section(here, connection(get, here))],
    ['defaults', section(here, listener(get))],
  ];
}

/** Reports likely typos of supported keys, which would silently fall back to a default. Other keys are ignored. */
function reportTypos(names: readonly [string, Location][], problems: Problems): void {
  const letters = (text: string): string => text.split('').sort().join('');
  const known = SUPPORTED_KEYS.map((key) => ({ key, name: canonicalName(key) }));
  for (const [name, location] of names) {
    const similar = known.filter((other) => Math.abs(other.name.length - name.length) <= 1);
    if (similar.some((other) => other.name === name)) continue;
    const suggestion = similar.find(
      (other) => distance(other.name, name) <= 1 || letters(other.name) === letters(name),
    );
    const advice = name === 'vhost' ? 'virtual-host' : suggestion?.key;
    if (advice) problems.add(location, `unknown key; did you mean "${advice}"?`);
  }
}

function connection(get: Lookup, location: Location): Entry[] {
  const tls = tlsOf(get);
  const addresses = get('addresses');
  const timeout = get('connection-timeout');
  const common: Entry[] = [
    ['tls', tls],
    ['heartbeat', duration(get('requested-heartbeat'), 's')],
    // In Spring a connection timeout of 0 means no limit. Start-up always has a limit here, so the default applies.
    ['connectTimeout', textOf(timeout) === '0' ? undefined : duration(timeout, 'ms')],
  ];
  const login: Entry[] = [
    ['username', get('username')],
    ['password', get('password')],
  ];
  const vhost = get('virtual-host');
  const vhostEntry: Entry = ['vhost', textOf(vhost) === '' ? undefined : vhost];

  const invalid = addresses && [...descendants(addresses)].find(({ error }) => error);
  if (invalid) return [['urls', invalid], ...common];
  const items = itemsOf(addresses);
  if (!addresses || items.length === 0) {
    const host = get('host') ?? scalar(location, 'localhost');
    return [['host', host], ['port', get('port')], vhostEntry, ...login, ...common];
  }

  if (items.length > MAX_ADDRESSES) {
    return [['urls', invalidNode(addresses, `more than ${MAX_ADDRESSES} addresses; list fewer`)], ...common];
  }

  // As in Spring, the first address's credentials and vhost apply to all nodes and override the separate keys.
  const parts = items.map((item) => /^(\w+:\/\/)?(.*@)?([^/]*)(\/.*)?$/s.exec(item) ?? []);
  const [, , firstLogin = '', , firstPath = ''] = parts[0] ?? [];
  const fallback = tls && toBoolean(textOf(tls)) !== false ? 'amqps://' : 'amqp://';
  const urls = parts.map(([, scheme = fallback, , host]) =>
    scalar(addresses, scheme + firstLogin + host + firstPath),
  );
  return [
    ['urls', list(addresses, urls)],
    ...(firstLogin ? [] : login),
    ...(firstPath ? [] : [vhostEntry]),
    ...common,
  ];
}

function tlsOf(get: Lookup): ConfigNode | undefined {
  const enabled = get('ssl.enabled');
  const store = get('ssl.bundle') ?? (enabled && (get('ssl.key-store') ?? get('ssl.trust-store')));
  if (toBoolean(textOf(enabled)) === false) return undefined;
  if (!store) return enabled;
  return invalidNode(store, 'Java key stores cannot be read; use PEM files in connection.tls');
}

function listener(get: Lookup): Entry[] {
  const hasKeys = (type: string): boolean => LISTENER.some((key) => get(`listener.${type}.${key}`));
  const chosen = textOf(get('listener.type'))?.toLowerCase();
  const type = chosen ?? (hasKeys('direct') && !hasKeys('simple') ? 'direct' : 'simple');
  const setting: Lookup = (name) => get(`listener.${type}.${name}`);
  const ack = setting('acknowledge-mode');
  return [
    ['ack', ack],
    ['prefetch', setting('prefetch')],
    ['retry', retry((name) => setting(`retry.${name}`))],
  ];
}

function retry(get: Lookup): ConfigNode | undefined {
  const enabled = get('enabled');
  if (!enabled || enabled.error) return enabled;
  const on = toBoolean(textOf(enabled));
  if (on === false) return enabled;
  if (on !== true) return invalidNode(enabled, 'this value is not a boolean; use true or false');

  const retries = get('max-retries');
  const count = textOf(retries) ?? '';
  const attempts = retries && /^\d+$/.test(count) ? scalar(retries, Number(count) + 1) : retries;
  return section(enabled, [
    ['attempts', attempts ?? get('max-attempts') ?? scalar(enabled, 3)],
    ['initial', duration(get('initial-interval'), 'ms') ?? scalar(enabled, '1s')],
    ['multiplier', get('multiplier') ?? scalar(enabled, 1)],
    ['max', duration(get('max-interval'), 'ms') ?? scalar(enabled, '10s')],
  ]);
}

/** Converts the two Spring duration forms that this module lacks: a bare number in `unit`, and ISO 8601. */
function duration(tree: ConfigNode | undefined, unit: 's' | 'ms'): ConfigNode | undefined {
  const text = textOf(tree);
  if (!tree || text === undefined) return tree;
  if (/^\d+$/.test(text)) return scalar(tree, text + unit);
  const iso = /^PT(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?$/i.exec(text);
  if (!iso) return tree;
  const [, hours = 0, minutes = 0, seconds = 0] = iso;
  return scalar(tree, (Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds)) * 1000);
}
