import { randomUUID } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { setTimeout } from 'node:timers/promises';
import { printable } from '../../message/message.js';
import { ignore, sharedAbortController } from '../../util/async.js';
import { errorMessage, hasCode } from '../../util/errors.js';
import { type CallDefinition, CALLS, stopInput } from '../api/calls.js';
import type { ConsoleSource } from '../api/source.js';
import type { CallName, PageSettings } from '../api-types.js';
import { WRITE_CONTENT_TYPE, WRITES } from '../protocol.js';
import { LineWriter } from './line-writer.js';
import { Page } from './page.js';
import { parseInput, readRequestBody, RequestError, statusOf } from './read-input.js';
import { isFromAnotherOrigin, setSecurityHeaders } from './security.js';

/** JSON and base64 make an edited body larger than it is on the broker. */
const ENCODING_OVERHEAD = 2;
const MIN_REQUEST_BYTES = 1024 * 1024;

/** How long the page waits for the database to tell whether a feature is used. After that, its screen is shown. */
const FEATURE_CHECK_TIMEOUT = 1000;

export interface ServerOptions {
  readonly source: () => ConsoleSource;
  readonly readOnly: boolean;
  readonly log: (line: string) => void;
}

/** A request that the guards, or the token of `warren ui`, have let through. */
export interface Exchange {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  readonly parsedBody?: unknown;
  /** Names who sent the request, for the log. */
  readonly actor: () => string;
}

/** Answers the console's requests. It needs only Node's request and response, so Express, Fastify and the CLI share it. */
export class ConsoleServer {
  private readonly page = new Page();
  private readonly jobs = new Map<string, AbortController>();
  private readonly running = new Set<Promise<unknown>>();
  private isClosed = false;

  constructor(private readonly options: ServerOptions) {}

  async handle(exchange: Exchange): Promise<void> {
    const { request, response } = exchange;
    const query = queryOf(request);
    setSecurityHeaders(response);
    if (query.has('call') || request.method === 'POST') {
      const answered = this.answer(exchange, query);
      this.track(answered);
      await answered;
    } else if (query.has('asset')) this.page.sendAsset(request, response, query);
    else this.page.sendHtml(response, query, await this.pageSettings());
  }

  /** Stops the running calls, and resolves once each has said how far it got, and has put its queue back in order. */
  async close(): Promise<void> {
    this.isClosed = true;
    for (const job of this.jobs.values()) job.abort();
    await Promise.race([this.whenIdle(), wait(this.options.source().plan().settings.shutdown.timeout)]);
  }

  private readonly track = (work: Promise<unknown>): void => {
    const settled: Promise<unknown> = work.catch(ignore).then(() => this.running.delete(settled));
    this.running.add(settled);
  };

  private async whenIdle(): Promise<void> {
    while (this.running.size > 0) await Promise.all(this.running);
  }

  private async answer(exchange: Exchange, query: URLSearchParams): Promise<void> {
    const { request, response, parsedBody } = exchange;
    const lines = new LineWriter(response);
    const id = randomUUID();
    const job = sharedAbortController();
    this.jobs.set(id, job);
    response.on('close', () => job.abort());
    try {
      const name = this.checkRequest(request, query.get('call') ?? '');
      const source = this.options.source();
      const maxBytes = Math.max(
        source.plan().settings.limits.messageBytes * ENCODING_OVERHEAD,
        MIN_REQUEST_BYTES,
      );
      const json = WRITES.has(name)
        ? await readRequestBody(request, parsedBody, maxBytes)
        : (query.get('input') ?? '{}');
      const call = (name === 'stop' ? this.stop : CALLS[name]) as CallDefinition;
      const input = parseInput(call.input, json);
      const run = async (): Promise<unknown> =>
        call.run({ source, signal: job.signal, update: lines.update, track: this.track }, input);
      if (name === 'replay' || name === 'discard') lines.write({ job: id });
      lines.end(200, {
        result: await (WRITES.has(name) ? this.logged(exchange.actor(), name, input, run) : run()),
      });
    } catch (error) {
      lines.end(statusOf(error), { error: errorMessage(error) });
    } finally {
      this.jobs.delete(id);
    }
  }

  private checkRequest(request: IncomingMessage, call: string): CallName {
    if (isFromAnotherOrigin(request)) {
      const advice = 'Behind a proxy without HTTPS, have it pass the Host header on unchanged.';
      throw new RequestError(403, `The console takes no requests from another origin. ${advice}`);
    }
    if (call !== 'stop' && !Object.hasOwn(CALLS, call))
      throw new RequestError(404, 'The console has no such call.');
    if (this.isClosed) throw new RequestError(503, 'The app is shutting down.');
    const name = call as CallName;
    const method = WRITES.has(name) ? 'POST' : 'GET';
    if (request.method !== method) throw new RequestError(405, `This call takes ${method}.`);
    if (method === 'GET') return name;
    if (this.options.readOnly) throw new RequestError(403, 'The console is read-only.');
    if (request.headers['content-type'] !== WRITE_CONTENT_TYPE)
      throw new RequestError(415, `A write needs the content type ${WRITE_CONTENT_TYPE}.`);
    return name;
  }

  private readonly stop: CallDefinition<{ job: string }> = {
    input: stopInput,
    run: (_, { job }) => {
      this.jobs.get(job)?.abort();
      return { isKnown: this.jobs.has(job) };
    },
  };

  /** Logs before the work too, so that a crash in the middle still leaves a record. Bodies are never logged. */
  private async logged(
    actor: string,
    name: CallName,
    input: unknown,
    run: () => Promise<unknown>,
  ): Promise<unknown> {
    const what = `${name} ${JSON.stringify(input, (key, value: unknown) => (key === 'text' || key === 'base64' ? undefined : value))}`;
    const log = (line: string): void => this.options.log(printable(`${actor} ${line}`));
    log(`started ${what}`);
    try {
      const result = await run();
      log(`finished ${name}: ${JSON.stringify(result)}`);
      return result;
    } catch (error) {
      // The messages of a parser or a schema may quote the body.
      log(
        `could not ${name}: ${hasCode(error, 'INVALID_MESSAGE') ? 'The body is not valid.' : errorMessage(error)}`,
      );
      throw error;
    }
  }

  private async pageSettings(): Promise<PageSettings> {
    const { app, database, sagas, plan, redact } = this.options.source();
    const isUsed = (check: Promise<boolean> | undefined): Promise<boolean> | boolean =>
      check ? Promise.race([check.catch(() => true), wait(FEATURE_CHECK_TIMEOUT).then(() => true)]) : false;
    const [hasSchedules, hasSagas] = await Promise.all([
      plan().settings.schedules.length > 0 || isUsed(database?.schedules.tables.exist()),
      isUsed(sagas?.available()),
    ]);
    return {
      readOnly: this.options.readOnly,
      isCli: !app,
      redacts: redact !== undefined,
      hasSchedules,
      hasSagas,
    };
  }
}

export function queryOf({ url = '' }: IncomingMessage): URLSearchParams {
  return new URLSearchParams(/\?(.*)/s.exec(url)?.[1]);
}

function wait(milliseconds: number): Promise<void> {
  return setTimeout(milliseconds, undefined, { ref: false });
}
