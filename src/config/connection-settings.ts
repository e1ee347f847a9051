import { type BrokerUrl, defaultNode, parseBrokerUrl, parseHost } from './broker-url.js';
import type { Validated } from './validate.js';
import type { Problems, ReportProblem } from './problems.js';
import type { ConnectionInput, RootInput } from './schema.js';
import type { ConnectionSettings } from './settings.js';
import { resolveTls } from './tls-settings.js';
import { child, isEmpty, type Path } from './config-node.js';

const ADDRESS_KEYS = ['url', 'urls', 'host'] as const;

/** Resolves the `connection` section. With `optional`, a missing address gives no nodes instead of an error. */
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
  // An empty `tls:` key turns TLS on, because the user clearly does not want an unencrypted connection.
  const input = { ...root.input.connection, ...(isBlank('tls') && { tls: true }) };

  const [form, other] = ADDRESS_KEYS.filter((key) => input[key] !== undefined);
  if (other) report([other], `conflicts with ${form}; keep only one of url, urls and host`);
  if (!form && !optional && !ADDRESS_KEYS.some((key) => child(tree, key)?.rejected)) {
    report([], 'the broker address is missing; set connection.url, connection.urls or connection.host');
  }
  if (input.port !== undefined && form && input.host === undefined) {
    report(['port'], 'port applies only with host; put the port in the URL');
  }
  if (isBlank('password'))
    report(['password'], "the value is empty; quote a password that starts with # or &, or use ''");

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
  report(['host'], 'not a host name or IP address; use the port key for a port, or url for a URL');
  return [];
}

function fromUrls({ url, urls = [], tls }: ConnectionInput, report: ReportProblem): BrokerUrl[] {
  const parse = (text: string, path: Path): BrokerUrl[] => {
    const parsed = parseBrokerUrl(text);
    if ('failure' in parsed) report(path, parsed.failure);
    else if (tls && !parsed.node.secure)
      report(path, 'tls is set, but this URL is not encrypted; use amqps://');
    else if (tls === false && parsed.node.secure)
      report(path, 'tls is false, but this URL uses amqps://; change one of them');
    else return [parsed];
    return [];
  };
  // URLs may be comma-separated, so that one environment variable can list all nodes of a cluster.
  const split = (text: string): string[] => text.split(/,\s*(?=amqps?:\/\/)/i);
  if (url === undefined) {
    return urls.flatMap((item, index) => split(item).flatMap((text) => parse(text, ['urls', index])));
  }
  if (split(url).length === 1) return parse(url, ['url']);
  report(['url'], 'url takes a single URL; put several in urls');
  return [];
}
