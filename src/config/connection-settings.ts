import { type BrokerUrl, defaultNode, parseBrokerUrl, parseHost, type UrlParameters } from './broker-url.js';
import { omitUndefined, type Validated } from './validate.js';
import type { Problems, ReportProblem } from './problems.js';
import type { ConnectionInput, RootInput } from './schema.js';
import type { ConnectionSettings } from './settings.js';
import { resolveTls } from './tls-settings.js';
import { child, type ConfigNode, descendants, isEmpty, type Path } from './config-node.js';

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
  const isExternal = input.auth === 'external';
  if (isExternal) checkExternalAuth(input, child(tree, 'tls'), report);
  const keyOrParameter = (key: keyof UrlParameters): number | undefined =>
    input[key] ?? addresses.find((url) => url[key] !== undefined)?.[key];
  return {
    nodes: addresses.map(({ node }) => ({
      ...node,
      vhost: vhost ?? node.vhost,
      username: username ?? node.username,
      password: typeof password === 'string' ? password : node.password,
      ...(isExternal && { username: '', password: '' }),
    })),
    ...(typeof password === 'function' && { passwordFunction: password }),
    ...(isExternal && { auth: 'external' }),
    ...omitUndefined({ frameMax: keyOrParameter('frameMax'), channelMax: keyOrParameter('channelMax') }),
    ...(typeof tls === 'object' && {
      tls: resolveTls(tls, (path, message) => report(['tls', ...path], message)),
    }),
    heartbeat: keyOrParameter('heartbeat') ?? 15_000,
    connectTimeout: input.connectTimeout ?? 30_000,
    waitForBroker: input.waitForBroker ?? true,
  };
}

function checkExternalAuth(
  input: ConnectionInput,
  tlsNode: ConfigNode | undefined,
  report: ReportProblem,
): void {
  const hasCertificate = typeof input.tls === 'object' && (input.tls.cert ?? input.tls.key) !== undefined;
  const isTlsReported = tlsNode !== undefined && [...descendants(tlsNode)].some(({ rejected }) => rejected);
  if (!hasCertificate && !isTlsReported)
    report(['auth'], 'external logs in with a client certificate; set tls.cert and tls.key');
  if (input.password !== undefined)
    report(['password'], 'auth: external sends no password; remove one of them');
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
