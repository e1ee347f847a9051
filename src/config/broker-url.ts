import { isIPv6 } from 'node:net';
import { domainToASCII } from 'node:url';
import type { BrokerNode } from './settings.js';
import { channelMax, frameMax } from './value-schemas.js';

/** The settings that a URL can give as query parameters. `heartbeat` is in milliseconds. */
export interface UrlParameters {
  heartbeat?: number;
  frameMax?: number;
  channelMax?: number;
}

export interface BrokerUrl extends Readonly<UrlParameters> {
  readonly node: BrokerNode;
}

/** amqplib spells these parameters in camel case, and RabbitMQ's URI specification with underscores. */
const LIMIT_PARAMETERS = new Map<string, 'frameMax' | 'channelMax'>([
  ['frameMax', 'frameMax'],
  ['frame_max', 'frameMax'],
  ['channelMax', 'channelMax'],
  ['channel_max', 'channelMax'],
]);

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

  const parameters = parseParameters(url.searchParams);
  if ('failure' in parameters) return parameters;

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
  return { node, ...parameters };
}

/** If a parameter is repeated, its first value is used. */
function parseParameters(query: URLSearchParams): UrlParameters | { failure: string } {
  const parameters: UrlParameters = {};
  for (const [name, value] of query) {
    const limit = LIMIT_PARAMETERS.get(name);
    if (limit) {
      const { data, error } = { frameMax, channelMax }[limit].safeParse(value);
      if (error) return { failure: `the URL's ${name} ${error.issues[0]!.message}` };
      parameters[limit] ??= data;
    } else if (name !== 'heartbeat') {
      return {
        failure:
          'the URL has a parameter other than heartbeat, frameMax and channelMax; set it as a key under connection',
      };
    } else if (/^\d+$/.test(value) && Number(value) <= 65_535) {
      parameters.heartbeat ??= Number(value) * 1000;
    } else {
      return { failure: "the URL's heartbeat is invalid; use whole seconds, from 0 to 65535" };
    }
  }
  return parameters;
}

function decode(parts: readonly string[]): string[] | undefined {
  try {
    return parts.map(decodeURIComponent);
  } catch {
    return undefined;
  }
}
