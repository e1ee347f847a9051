import { isIPv6 } from 'node:net';
import { domainToASCII } from 'node:url';
import type { BrokerNode } from './settings.js';

export interface BrokerUrl {
  readonly node: BrokerNode;
  readonly heartbeat?: number;
}

const FORMAT_HINT = 'use the form amqp://user:password@host:5672/vhost';
const ENCODING_HINT =
  'percent-encode the user, password and vhost, or set the username, password and vhost keys';

/** A broker node with RabbitMQ's default port, vhost and credentials. */
export function defaultNode(host: string, secure: boolean): BrokerNode {
  return { secure, host, port: secure ? 5671 : 5672, vhost: '/', username: 'guest', password: 'guest' };
}

/** Returns the host name or IP address in `text`, without IPv6 brackets, or undefined if it is neither. */
export function parseHost(text: string): string | undefined {
  const bare = text.trim().replace(/^\[(.*)\]$/, '$1');
  if (isIPv6(bare) || /^[\w.-]+$/.test(bare)) return bare;
  return (/^[\p{L}\p{M}\d.-]+$/u.test(bare) && domainToASCII(bare)) || undefined;
}

/** Parses an AMQP URL. The failure text never quotes the URL, which may contain a password. */
export function parseBrokerUrl(text: string): BrokerUrl | { failure: string } {
  if (text.trim() === '') return { failure: `the URL is empty; ${FORMAT_HINT}` };
  if (!/^\s*amqps?:\/\//i.test(text))
    return { failure: `the URL must start with amqp:// or amqps://; ${FORMAT_HINT}` };
  if (!URL.canParse(text))
    return { failure: `the URL is malformed; check its host and port, and ${ENCODING_HINT}` };
  const url = new URL(text);
  // A password with an unescaped "/", "?" or "#" still parses, but part of it is then read as the port or vhost.
  if (text.includes('#') || (url.pathname + url.search).includes('@')) {
    return { failure: `the URL has an unescaped "/", "?", "#" or "@"; ${ENCODING_HINT}` };
  }

  const heartbeat = url.searchParams.get('heartbeat');
  if ([...url.searchParams.keys()].some((key) => key !== 'heartbeat')) {
    return { failure: 'the URL has a parameter other than heartbeat; set it as a key under connection' };
  }
  if (heartbeat !== null && !(/^\d+$/.test(heartbeat) && Number(heartbeat) <= 65_535)) {
    return { failure: "the URL's heartbeat is invalid; use whole seconds, from 0 to 65535" };
  }

  const decoded = decode([url.hostname, url.username, url.password, url.pathname.slice(1)]);
  if (!decoded) return { failure: `the URL has an invalid "%" escape; ${ENCODING_HINT}` };
  const [hostname = '', username = '', password = '', vhost] = decoded;
  const host = parseHost(hostname);
  if (!host || url.port === '0') return { failure: `the URL has no valid host and port; ${FORMAT_HINT}` };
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
