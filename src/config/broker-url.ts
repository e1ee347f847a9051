import { isIPv6 } from 'node:net';
import { domainToASCII } from 'node:url';
import type { BrokerNode } from './settings.js';

export interface BrokerUrl {
  readonly node: BrokerNode;
  readonly heartbeat?: number;
}

const FORMAT_HINT = 'write amqp://user:password@host:5672/vhost';
const ENCODING_HINT =
  'percent-encode the user, password and vhost, or give them as username, password and vhost';

/** A node with RabbitMQ's own defaults. */
export function defaultNode(host: string, secure: boolean): BrokerNode {
  return { secure, host, port: secure ? 5671 : 5672, vhost: '/', username: 'guest', password: 'guest' };
}

/** A host name or an address, without brackets; undefined if `text` is neither. */
export function parseHost(text: string): string | undefined {
  const bare = text.trim().replace(/^\[(.*)\]$/, '$1');
  if (isIPv6(bare) || /^[\w.-]+$/.test(bare)) return bare;
  return (/^[\p{L}\p{M}\d.-]+$/u.test(bare) && domainToASCII(bare)) || undefined;
}

/** The failure never quotes the URL. */
export function parseBrokerUrl(text: string): BrokerUrl | { failure: string } {
  if (text.trim() === '') return { failure: `the URL is empty; ${FORMAT_HINT}` };
  if (!/^\s*amqps?:\/\//i.test(text))
    return { failure: `the URL must start with amqp:// or amqps://; ${FORMAT_HINT}` };
  if (!URL.canParse(text))
    return { failure: `the URL is malformed; check its host and port, and ${ENCODING_HINT}` };
  const url = new URL(text);
  // Such a URL parses, with a piece of the password for its port or vhost.
  if (text.includes('#') || (url.pathname + url.search).includes('@')) {
    return { failure: `the URL has a "/", "?", "#" or "@" out of place; ${ENCODING_HINT}` };
  }

  const heartbeat = url.searchParams.get('heartbeat');
  if ([...url.searchParams.keys()].some((key) => key !== 'heartbeat')) {
    return { failure: 'the URL has a parameter other than heartbeat; use the keys of connection instead' };
  }
  if (heartbeat !== null && !(/^\d+$/.test(heartbeat) && Number(heartbeat) <= 65_535)) {
    return { failure: "the URL's heartbeat is not allowed; write whole seconds, from 0 to 65535" };
  }

  const decoded = decode([url.hostname, url.username, url.password, url.pathname.slice(1)]);
  if (!decoded) return { failure: `the URL has a "%" that starts no UTF-8 escape; ${ENCODING_HINT}` };
  const [hostname = '', username = '', password = '', vhost] = decoded;
  const host = parseHost(hostname);
  if (!host || url.port === '0') return { failure: `the URL has no usable host and port; ${FORMAT_HINT}` };
  if (vhost && Buffer.byteLength(vhost) > 255)
    return { failure: "the URL's vhost is over 255 bytes; shorten it" };
  const node = {
    ...defaultNode(host, url.protocol === 'amqps:'),
    ...(url.port && { port: Number(url.port) }),
    ...(vhost && { vhost }),
    ...((username || password) && { username, password }),
  };
  return heartbeat === null ? { node } : { node, heartbeat: Number(heartbeat) * 1000 };
}

function decode(parts: readonly string[]): string[] | undefined {
  try {
    return parts.map(decodeURIComponent);
  } catch {
    return undefined;
  }
}
