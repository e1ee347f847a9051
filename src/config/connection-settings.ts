import { type BrokerUrl, defaultNode, parseBrokerUrl, parseHost } from './broker-url.js';
import type { Validated } from './validate.js';
import type { Problems, ReportProblem } from './problems.js';
import type { ConnectionInput, RootInput } from './schema.js';
import type { ConnectionSettings } from './settings.js';
import { resolveTls } from './tls-settings.js';
import { child, isEmpty, type Path } from './config-node.js';

const ADDRESS_KEYS = ['url', 'urls', 'host'] as const;

/** With `optional`, a connection that names no broker has no nodes instead of being a problem. */
export function resolveConnection(
  root: Validated<RootInput>,
  optional: boolean,
  problems: Problems,
): ConnectionSettings {
  const report: ReportProblem = (path, message) =>
    problems.addAt(root.tree, ['connection', ...path], message);
  const tree = child(root.tree, 'connection');
  const isBlank = (key: string): boolean => {
    const value = child(tree, key);
    return value?.at !== undefined && isEmpty(value) && !value.rejected;
  };
  // Whoever writes `tls:` with nothing below it does not want plain text.
  const input = { ...root.input.connection, ...(isBlank('tls') && { tls: true }) };

  const [form, other] = ADDRESS_KEYS.filter((key) => input[key] !== undefined);
  if (other) report([other], `this cannot stand beside ${form}; keep one of url, urls and host`);
  if (!form && !optional && !ADDRESS_KEYS.some((key) => child(tree, key)?.rejected)) {
    report([], 'no broker is named; set connection.url, connection.urls or connection.host');
  }
  if (input.port !== undefined && form && input.host === undefined) {
    report(['port'], 'a port goes with host; write it in the URL');
  }
  if (isBlank('password'))
    report(['password'], "no value follows; quote a password that starts with # or &, or write ''");

  const addresses = form === 'host' ? fromHost(input, report) : fromUrls(input, report);
  const { vhost, username, password, tls } = input;
  return {
    nodes: addresses.map(({ node }) => ({
      ...node,
      vhost: vhost ?? node.vhost,
      username: username ?? node.username,
      password: password ?? node.password,
    })),
    ...(typeof tls === 'object' && {
      tls: resolveTls(tls, (path, message) => report(['tls', ...path], message)),
    }),
    heartbeat: input.heartbeat ?? addresses.find((url) => url.heartbeat !== undefined)?.heartbeat ?? 15_000,
    connectTimeout: input.connectTimeout ?? 30_000,
    waitForBroker: input.waitForBroker ?? true,
  };
}

function fromHost({ host = '', port, tls }: ConnectionInput, report: ReportProblem): BrokerUrl[] {
  const name = parseHost(host);
  if (name) return [{ node: { ...defaultNode(name, Boolean(tls)), ...(port && { port }) } }];
  report(['host'], 'this is not a host name or an address; give a port in port, and a URL in url');
  return [];
}

function fromUrls({ url, urls = [], tls }: ConnectionInput, report: ReportProblem): BrokerUrl[] {
  const parse = (text: string, path: Path): BrokerUrl[] => {
    const parsed = parseBrokerUrl(text);
    if ('failure' in parsed) report(path, parsed.failure);
    else if (tls && !parsed.node.secure)
      report(path, 'tls is set, but this URL is not encrypted; use amqps://');
    else if (tls === false && parsed.node.secure)
      report(path, 'tls is false, but this URL is amqps; change one');
    else return [parsed];
    return [];
  };
  // One variable can hold a whole cluster.
  const split = (text: string): string[] => text.split(/,\s*(?=amqps?:\/\/)/i);
  if (url === undefined) {
    return urls.flatMap((item, index) => split(item).flatMap((text) => parse(text, ['urls', index])));
  }
  if (split(url).length === 1) return parse(url, ['url']);
  report(['url'], 'this holds several URLs; put them in urls');
  return [];
}
