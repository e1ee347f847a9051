import { randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { userInfo } from 'node:os';
import { setTimeout } from 'node:timers/promises';
import { InvalidArgumentError, Option } from 'commander';
import { Admin } from '../../admin/admin.js';
import { AmqpTransport } from '../../amqp/amqp-transport.js';
import type { ConsoleSource } from '../../console/api/source.js';
import { ConsoleServer, queryOf } from '../../console/http/console-server.js';
import { ControlClient } from '../../control/control-client.js';
import { quote } from '../../message/message.js';
import type { Plan } from '../../topology/plan.js';
import type { ConnectionEvent } from '../../transport/connection-status.js';
import { deferred } from '../../util/async.js';
import { errorMessage } from '../../util/errors.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import type { CommandContext } from '../command-context.js';
import { type DatabaseOptions, databaseOptions, withDatabase } from '../database.js';
import { onStopSignal } from '../stop-signals.js';
import { styled } from '../terminal.js';

const LOOPBACK = '127.0.0.1';
const CLOSE_TIMEOUT = 3000;

/** After this long, the URL is printed without a connection, and the page says that the broker is down. */
const CONNECT_WAIT = 3000;

interface Options extends DatabaseOptions {
  readonly port: number;
  readonly allowWrites?: boolean;
}

export const ui: WarrenCommand<Options> = {
  usage: 'ui',
  summary: 'serve the web console on this machine, until Ctrl-C',
  options: [
    new Option('--port <number>', `the port on ${LOOPBACK}`).default(0, 'any free one').argParser((text) => {
      if (/^\d{1,5}$/.test(text) && Number(text) < 65_536) return Number(text);
      throw new InvalidArgumentError('Expected a port from 0 to 65535.');
    }),
    new Option('--allow-writes', 'allow replaying, editing, discarding, pausing and changing schedules'),
    ...databaseOptions("the app's PostgreSQL database, to show schedules and sagas"),
  ],
  examples: ['warren ui', 'warren ui --allow-writes --database-url "$DATABASE_URL"'],

  async run(context): Promise<ExitCode> {
    const plan = context.loadPlan();
    const { databaseUrl, schema, outboxTable } = context.options;
    if (databaseUrl === undefined) return serve(context, plan, {});
    return withDatabase(
      context,
      async (schedules, pool) => {
        const { Sagas } = await import('../../sagas/read/sagas.js');
        return serve(context, plan, {
          database: { schedules, pool },
          sagas: new Sagas({ pool, schema, outboxTable }),
        });
      },
      'ui --database-url',
    );
  },
};

async function serve(
  { terminal, options }: CommandContext<Options>,
  loaded: Plan,
  features: Pick<ConsoleSource, 'database' | 'sagas'>,
): Promise<ExitCode> {
  const plan = (): Plan => loaded;
  const warn = (text: string): void => terminal.note(styled('yellow', 'warning: '), text);
  const report = (event: ConnectionEvent): void => {
    if (event.type === 'broker.warning') warn(event.reason);
  };
  // Unlike the other commands, this one reconnects. It declares nothing.
  const { connection, publish } = loaded.settings;
  const transport = new AmqpTransport({ connection, publishBuffer: publish, topology: () => [], report });
  const admin = new Admin(transport, plan, report);
  const source = { plan, transport, admin, control: new ControlClient(transport, plan), ...features };
  const pages = new ConsoleServer({
    source: () => source,
    readOnly: !options.allowWrites,
    log: (line) => terminal.note(`${new Date().toISOString()} ${line}`),
  });

  const token = randomBytes(24).toString('base64url');
  const server = createServer((request, response) => {
    if (isForLoopback(request) && hasToken(request, token))
      return void pages.handle({ request, response, actor: localUser });
    response
      .writeHead(403, { 'content-type': 'text/plain' })
      .end('Open the URL that warren ui printed, with its token.\n');
  });
  await once(server.listen(options.port, LOOPBACK), 'listening');
  const stopped = deferred();
  const removeListeners = onStopSignal(() => stopped.resolve());
  const opened = transport.open().catch((error: unknown) => warn(errorMessage(error)));
  await Promise.race([opened, stopped.promise, setTimeout(CONNECT_WAIT, undefined, { ref: false })]);

  const url = `http://${LOOPBACK}:${(server.address() as AddressInfo).port}/?token=${token}`;
  terminal.line('The console is at ', styled('cyan', url));
  terminal.line(options.allowWrites ? '' : 'It is read-only without --allow-writes. ', 'Ctrl-C stops it.');
  terminal.json({ url });

  await stopped.promise;
  removeListeners();
  await pages.close();
  server.close().closeAllConnections();
  await transport.close(AbortSignal.timeout(CLOSE_TIMEOUT));
  return ExitCode.ok;
}

/** Another site can point its own name at this address. Any port is accepted, because a tunnel may change it. */
function isForLoopback({ headers }: IncomingMessage): boolean {
  return /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/i.test(headers.host ?? '');
}

/** The token is in the URL of every request. A cookie would also be sent to every other port of this machine. */
function hasToken(request: IncomingMessage, token: string): boolean {
  const [given, wanted] = [Buffer.from(queryOf(request).get('token') ?? ''), Buffer.from(token)];
  return given.length === wanted.length && timingSafeEqual(given, wanted);
}

function localUser(): string {
  try {
    return quote(userInfo().username);
  } catch {
    // A container may run as a user id that has no name.
    return 'The user of warren ui';
  }
}
