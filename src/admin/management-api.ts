import * as http from 'node:http';
import * as https from 'node:https';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import type { Arguments, ConnectionSettings } from '../config/settings.js';
import { quote } from '../message/message.js';
import type { Target } from '../topology/declaration.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import {
  argumentsSchema,
  bindingSchema,
  exchangeSchema,
  type Inventory,
  queueSchema,
} from './vhost-inventory.js';

/** The policies that RabbitMQ currently applies to one exchange or queue. */
export interface AppliedPolicy {
  readonly target: Target;
  readonly policies: readonly string[];
  /** The combined definition of the policies. RabbitMQ reports it only for queues, and version 3.13 not at all. */
  readonly definition: Arguments;
}

export interface LiveInventory extends Inventory {
  readonly policies: readonly AppliedPolicy[];
}

const appliedPolicySchema = z.object({
  name: z.string(),
  policy: z.string().nullish(),
  operator_policy: z.string().nullish(),
  effective_policy_definition: argumentsSchema,
});

/** Messages that are still in a queue but not ready for delivery. AMQP's message count leaves them out. */
export interface PendingMessages {
  readonly unacked: number;
  /** Dead letters that a quorum queue with at-least-once dead-lettering keeps until a target queue accepts them. */
  readonly pendingDeadLetters: number;
}

/** A RabbitMQ policy. When several match an exchange or queue, only the one with the highest priority applies. */
export interface Policy {
  readonly name: string;
  /** An operator policy applies in addition to the regular policy, and regular users cannot change it. */
  readonly isOperator: boolean;
  readonly pattern: string;
  readonly applyTo: string;
  readonly priority: number;
  readonly definition: Arguments;
}

const policySchema = z.object({
  name: z.string(),
  pattern: z.string(),
  'apply-to': z.string().catch('all'),
  priority: z.number().catch(0),
  definition: argumentsSchema,
});

export interface QueueState extends PendingMessages {
  readonly name: string;
  readonly ready: number;
  /** The nodes that host a replica of a quorum queue; `online` lists those that are up. Empty for a classic queue. */
  readonly members: readonly string[];
  readonly online: readonly string[];
  /** Whether RabbitMQ reports that the queue's process, or a quorum queue's leader, is not running. */
  readonly isDown: boolean;
}

const nodeNames = z.array(z.string()).catch([]);
/** The message counts default to 0, because they are absent until a queue first reports its statistics. */
const messageCount = z.number().catch(0);
const queueStateSchema = z.object({
  name: z.string(),
  messages: messageCount,
  messages_ready: messageCount,
  messages_unacknowledged: messageCount,
  members: nodeNames,
  online: nodeNames,
  state: z.string().catch(''),
});

/** A read-only client of RabbitMQ's management HTTP API, for one vhost. The user only needs the `management` tag. */
export class ManagementApi {
  readonly #authorization: string;
  private readonly base: URL;
  private readonly user: string;
  private readonly vhost: string;
  private readonly timeout: number;

  /** If the management URL has no credentials, those of the AMQP connection are used. */
  constructor(address: string, { nodes: [node], auth, connectTimeout }: ConnectionSettings) {
    const url = parseUrl(address);
    const hasLogin = url.username !== '' || url.password !== '';
    if (!hasLogin && auth === 'external')
      throw invalidUrlError(
        'needs a user name and a password, because the connection logs in by certificate',
      );
    const [user = '', password] = hasLogin ? decodeCredentials(url) : [node?.username, node?.password];
    this.#authorization = `Basic ${Buffer.from(`${user}:${password}`).toString('base64')}`;
    this.base = new URL(url.origin + url.pathname.replace(/(\/api)?\/*$/, '/api/'));
    this.user = user;
    this.vhost = node?.vhost ?? '/';
    this.timeout = connectTimeout;
    // A vhost named "." or ".." cannot appear in a URL: even when escaped, it is treated as a relative path.
    if (/^\.\.?$/.test(this.vhost)) throw invalidUrlError(`cannot address the vhost ${quote(this.vhost)}`);
  }

  async inventory(): Promise<LiveInventory> {
    const [exchanges, queues, bindings] = await Promise.all([
      this.list('exchanges'),
      this.list('queues'),
      this.list('bindings'),
    ]);
    return {
      exchanges: this.parseList(exchangeSchema, exchanges),
      queues: this.parseList(queueSchema, queues),
      // The API lists an implicit binding from the default exchange to every queue. Leave those out.
      bindings: this.parseList(bindingSchema, bindings).filter(({ source }) => source !== ''),
      policies: [...this.appliedPolicies('exchange', exchanges), ...this.appliedPolicies('queue', queues)],
    };
  }

  /** The counts are current for a classic queue, but can be a few seconds old for a quorum queue. */
  async pendingMessages(queue: string): Promise<PendingMessages> {
    const state = (await this.queueStates()).find(({ name }) => name === queue);
    return { unacked: state?.unacked ?? 0, pendingDeadLetters: state?.pendingDeadLetters ?? 0 };
  }

  /** Lists all queues, because RabbitMQ 3.10 does not return message counts when a single queue is requested. */
  async queueStates(): Promise<QueueState[]> {
    const records = this.parseList(queueStateSchema, await this.list('queues', '?enable_queue_totals=true'));
    return records.map(({ messages, messages_ready: ready, messages_unacknowledged: unacked, ...queue }) => {
      const pendingDeadLetters = Math.max(messages - ready - unacked, 0);
      const isDown = ['down', 'crashed', 'stopped'].includes(queue.state);
      return { ...queue, ready, unacked, pendingDeadLetters, isDown };
    });
  }

  async policies(): Promise<Policy[]> {
    const read = async (what: string, isOperator: boolean): Promise<Policy[]> => {
      const records = this.parseList(policySchema, await this.list(what));
      return records.map(({ 'apply-to': applyTo, ...rest }) => ({ ...rest, applyTo, isOperator }));
    };
    return (await Promise.all([read('policies', false), read('operator-policies', true)])).flat();
  }

  async limits(): Promise<Arguments> {
    const [limits] = this.parseList(z.object({ value: argumentsSchema }), await this.list('vhost-limits'));
    return limits?.value ?? {};
  }

  /** Lists the running cluster nodes. Returns undefined if the user lacks the `monitoring` tag. */
  async nodes(): Promise<string[] | undefined> {
    const overview = z.object({ listeners: z.array(z.object({ node: z.string() })).nonempty() });
    const { data } = overview.safeParse(await this.getJson(new URL('overview', this.base)));
    return data && [...new Set(data.listeners.map(({ node }) => node))];
  }

  /** Whether RabbitMQ's metadata store is Khepri. Undefined if the user may not read feature flags (older versions). */
  async usesKhepri(): Promise<boolean | undefined> {
    try {
      const flags = await this.getJson(new URL('feature-flags', this.base));
      return this.parseList(z.object({ name: z.string(), state: z.string() }), flags).some(
        ({ name, state }) => name === 'khepri_db' && state === 'enabled',
      );
    } catch (error) {
      if (error instanceof RabbitError && error.code === 'ACCESS_REFUSED') return undefined;
      throw error;
    }
  }

  private appliedPolicies(kind: Target['kind'], records: unknown): AppliedPolicy[] {
    return this.parseList(appliedPolicySchema, records)
      .map((record) => ({
        target: { kind, name: record.name },
        policies: [record.policy, record.operator_policy].flatMap((name) => name || []),
        definition: record.effective_policy_definition,
      }))
      .filter(({ policies }) => policies.length > 0);
  }

  /** With `disable_stats`, RabbitMQ answers from its metadata store instead of from statistics, which can be stale. */
  private list(what: string, query = ''): Promise<unknown> {
    const url = new URL(`${what}/${encodeURIComponent(this.vhost)}${query}`, this.base);
    url.searchParams.set('disable_stats', 'true');
    return this.getJson(url);
  }

  private async getJson(url: URL): Promise<unknown> {
    const { status, body } = await this.get(url).catch((error: Error) => {
      const why = errorMessage(error.cause ?? error);
      throw this.error('CONNECTION_FAILED', `cannot be reached: ${why}. Check its address`);
    });
    if (status !== 200) throw this.statusError(status);
    try {
      return JSON.parse(body);
    } catch {
      throw this.unexpectedResponseError();
    }
  }

  /** Uses `http.get`, because on Node 20 `fetch` may never settle if the connection is reset while it opens. */
  private async get(url: URL): Promise<{ status: number | undefined; body: string }> {
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const headers = { authorization: this.#authorization, accept: 'application/json' };
      const options = { headers, signal: AbortSignal.timeout(this.timeout) };
      (url.protocol === 'https:' ? https : http).get(url, options, resolve).on('error', reject);
    });
    return { status: response.statusCode, body: await text(response) };
  }

  private parseList<T>(record: z.ZodType<T>, records: unknown): T[] {
    const { data } = z.array(record).safeParse(records);
    if (!data) throw this.unexpectedResponseError();
    return data;
  }

  private statusError(status: number | undefined): RabbitError {
    const vhost = `the vhost ${quote(this.vhost)}`;
    if (status === 401 || status === 403) {
      const advice = `Check the password, and that the user has the tag management and permissions in ${vhost}`;
      return this.error('ACCESS_REFUSED', `refused user ${quote(this.user)}. ${advice}`);
    }
    const advice = status === 404 ? `Check its path, and that ${vhost} exists` : 'Check its address';
    return this.error('CONNECTION_FAILED', `answered with status ${status}. ${advice}`);
  }

  private unexpectedResponseError(): RabbitError {
    return this.error('CONNECTION_FAILED', 'returned an unexpected response. Check its address');
  }

  private error(code: 'ACCESS_REFUSED' | 'CONNECTION_FAILED', what: string): RabbitError {
    return new RabbitError(code, `The management API at ${this.base.href} ${what}.`);
  }
}

/** Errors never include the management URL, because it may contain a password. */
function parseUrl(address: string): URL {
  const url = /^\s*https?:\/\//i.test(address) && URL.canParse(address) ? new URL(address) : undefined;
  // An "@" after the host means that part of an unescaped password was parsed as the port or path.
  if (url && !(url.pathname + url.search + url.hash).includes('@')) return url;
  throw invalidUrlError('is malformed. Use http://user:password@host:15672, and percent-encode the login');
}

function decodeCredentials({ username, password }: URL): string[] {
  try {
    return [username, password].map(decodeURIComponent);
  } catch {
    throw invalidUrlError('contains an unescaped "%". Percent-encode the user name and password');
  }
}

function invalidUrlError(what: string): RabbitError {
  return new RabbitError('INVALID_CONFIG', `The management URL ${what}.`);
}
