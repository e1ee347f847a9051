import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { connect } from 'amqplib';
import { RabbitAdmin, type PasswordFunction } from 'nestjs-warren';
import { afterAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { freePort } from '../../../tools/broker/ports.js';
import { temporaryFolder } from '../../../tools/cleanup-on-exit.js';
import { ManagementApi } from '../../../src/admin/management-api.js';
import { withBroker } from '../../../src/cli/connection.js';
import { Configuration } from '../../../src/config/configuration.js';
import { compilePlan } from '../../../src/topology/plan.js';
import { startFrameProxy } from '../../support/frame-proxy.js';
import { closeFrame, method } from '../../support/frames.js';
import { startApp, startProxy, unique } from '../../support/index.js';
import { ownBroker } from '../../support/own-broker.js';
import { distinct, failureOf, numbers, watchApp } from '../../support/watch-app.js';
import { makeCertificates, SERVER_NAME } from './certificates.js';
import { AUDIENCE, tokenIssuer } from './tokens.js';

const CONNECTION_OPEN = method(10, 40);
const UPDATE_SECRET = method(10, 70);
const BASIC_CONSUME = method(60, 20);

const folder = await temporaryFolder('credentials');
afterAll(() => folder.remove());
const { ca, server, client } = await makeCertificates(folder.path, 'phrase');
const tlsPort = await freePort();
const { publicKey, issue } = tokenIssuer();

const broker = ownBroker(async () => {
  // `client` is the common name of the client certificate. That user has no password.
  const users = [
    { name: 'guest', password: 'guest', tags: '' },
    { name: 'rotated', password: 'first', tags: '' },
    { name: 'client', password_hash: '', tags: '' },
  ];
  const everything = { vhost: '/', configure: '.*', write: '.*', read: '.*' };
  const permissions = users.map(({ name }) => ({ user: name, ...everything }));
  const [definitions, signingKey] = [join(folder.path, 'definitions.json'), join(folder.path, 'tokens.pem')];
  await writeFile(definitions, JSON.stringify({ vhosts: [{ name: '/' }], users, permissions }));
  await writeFile(signingKey, publicKey);
  return {
    plugins: ['rabbitmq_auth_backend_oauth2', 'rabbitmq_auth_mechanism_ssl'],
    config: {
      load_definitions: definitions,
      'auth_backends.1': 'internal',
      'auth_backends.2': 'rabbit_auth_backend_oauth2',
      'auth_oauth2.resource_server_id': AUDIENCE,
      'auth_oauth2.signing_keys.test': signingKey,
      'auth_mechanisms.1': 'PLAIN',
      'auth_mechanisms.2': 'EXTERNAL',
      ssl_cert_login_from: 'common_name',
      'listeners.ssl.1': `127.0.0.1:${tlsPort}`,
      'ssl_options.cacertfile': ca,
      'ssl_options.certfile': server.cert,
      'ssl_options.keyfile': server.key,
      'ssl_options.verify': 'verify_peer',
      'ssl_options.fail_if_no_peer_cert': true,
    },
  };
});

/** Every JWT starts with these characters, which encode `{"alg"`. */
const expectNoTokenIn = (...values: unknown[]) =>
  expect(inspect(values, { depth: null, maxArrayLength: null })).not.toContain('eyJhbGci');

describe('OAuth 2 tokens', () => {
  it('are renewed on every connection through three expiries under load, and no call fails', async () => {
    const proxy = await startFrameProxy(broker().url);
    const sent = { logins: 0, updates: 0 };
    let failsNextConsume = true;
    proxy.rules.toBroker = (frame) => {
      if (frame.is(CONNECTION_OPEN)) sent.logins++;
      if (frame.is(UPDATE_SECRET)) sent.updates++;
      if (!frame.is(BASIC_CONSUME) || !failsNextConsume) return undefined;
      // This is the answer for a quorum queue without a leader. Its next consumer gets a connection of its own.
      failsNextConsume = false;
      frame.answer(closeFrame(0, 541, 'INTERNAL_ERROR'));
      return Buffer.alloc(0);
    };
    const tokens: ReturnType<typeof issue>[] = [];
    const password = () => tokens[tokens.push(issue(7)) - 1]!;
    const { app, rabbit, consumers, collect, becomes, events, logs } = await watchApp({
      connection: { url: proxy.url, password },
      queues: { isolated: {}, retried: { retry: { delays: [1] } } },
    });
    const notRenewed = await connect({
      hostname: '127.0.0.1',
      port: broker().node.ports.amqp,
      username: 'orders',
      ...issue(7),
    });
    notRenewed.on('error', () => {});
    onTestFinished(() => notRenewed.close().catch(() => {}));
    const isolated = await collect('isolated').catch(() => collect('isolated'));
    const retried: number[] = [];
    await consumers.subscribe<number>('retried', (n, { attempt }) => {
      if (attempt === 1) throw new Error('Once more');
      retried.push(n);
    });
    await becomes('up');
    expect(sent.logins).toBe(4);
    events.length = 0;

    // Each of the three open connections outlives three tokens. One more token was for the connection that closed.
    const isDone = () => tokens.filter(({ expiresAt }) => expiresAt < Date.now()).length >= 3 * 3 + 1;
    let rounds = 0;
    for (; !isDone(); rounds++) {
      await Promise.all([
        ...numbers(20, rounds * 20).map((n) => rabbit.send('isolated', n)),
        rabbit.transaction((tx) => tx.send('retried', rounds)),
        app.get(RabbitAdmin).inspect('retried'),
      ]);
    }

    await expect.poll(() => [isolated.length, retried.length]).toEqual([rounds * 20, rounds]);
    expect(isolated).toEqual(numbers(rounds * 20));
    expect(distinct(events.map(({ type }) => type)).toSorted()).toEqual([
      'message.retried',
      'password.renewed',
    ]);
    expect(sent.logins).toBe(4);
    expect(sent.updates).toBeGreaterThanOrEqual(3 * 3);
    expectNoTokenIn(events, logs);
    // The broker does enforce the expiry.
    const declare = async () =>
      (await notRenewed.createChannel()).on('error', () => {}).assertQueue(unique('late'));
    await expect(declare()).rejects.toThrow(/ACCESS.REFUSED/);
  });

  it('that cannot be renewed cause a warning, then an outage, and publishes wait until it ends', async () => {
    const password = vi.fn<PasswordFunction>(() => Promise.reject(new Error(issue(60).password)));
    password.mockImplementationOnce(() => issue(4)).mockImplementationOnce(() => issue(4));
    const warnings: unknown[] = [];
    const { rabbit, health, collect, events, eventsOf, logs } = await watchApp(
      { connection: { url: broker().url, password }, queues: { jobs: {} } },
      {
        middleware: {
          events: [({ type }) => type === 'password.failed' && warnings.push(...health().connections)],
        },
      },
    );
    const handled = await collect('jobs');

    await expect.poll(() => eventsOf('connection.down')).toHaveLength(2);
    const waiting = rabbit.send('jobs', 1, { timeout: '1m' });
    password.mockImplementation(() => issue(600));

    await waiting;
    await expect.poll(() => handled).toEqual([1]);
    expect(warnings).toContainEqual(
      expect.objectContaining({ state: 'up', warning: expect.stringContaining('threw') }),
    );
    expect(logs.join()).toMatch(/its password expired before it could be renewed\. .* function threw/);
    expectNoTokenIn(warnings, events, logs);
  });

  it('that the broker refuses at renewal cause a reconnect, and no publish fails', async () => {
    const password = vi.fn<PasswordFunction>(() => issue(600));
    // The broker sees a long lifetime, so that only the refusal can close these connections.
    const renewSoon = () => ({ ...issue(600), expiresAt: Date.now() + 4000 });
    const forOtherServer = () => issue(600, { aud: ['other'] });
    for (const next of [renewSoon, renewSoon, forOtherServer, forOtherServer])
      password.mockImplementationOnce(next);
    const { rabbit, collect, events, eventsOf, logs } = await watchApp({
      connection: { url: broker().url, password },
      publish: { timeout: '1m' },
      queues: { jobs: {} },
    });
    const handled = await collect('jobs');

    let count = 0;
    while (eventsOf('connection.up').length < 4) await rabbit.send('jobs', count++);

    await expect.poll(() => distinct(handled).length).toBe(count);
    expect(logs.join()).toMatch(/secret/i);
    expectNoTokenIn(events, logs);
  });

  it("that are too long for a login get a reason that names the broker's setting", async () => {
    const password = () => issue(600, { groups: 'x'.repeat(20_000) });

    const { health } = await watchApp({ connection: { url: broker().url, password, waitForBroker: false } });

    await expect.poll(() => health().message).toContain('initial_frame_max');
  });
});

describe('a rotated password', () => {
  it('is used for the next reconnect, even if the app learns it late', async () => {
    const proxy = await startProxy(broker().url);
    const password = vi.fn<PasswordFunction>(() => 'first');
    const { rabbit, health, collect } = await watchApp({
      connection: { url: proxy.url, username: 'rotated', password },
      queues: { jobs: {} },
    });
    const handled = await collect('jobs');

    await broker().ctl('change_password', 'rotated', 'sécond');
    proxy.cut();
    await expect.poll(() => health().message).toContain('refused the login of user "rotated"');
    const waiting = rabbit.send('jobs', 1, { timeout: '1m' });
    password.mockReturnValue('sécond');

    await waiting;
    await expect.poll(() => handled).toEqual([1]);
  });
});

describe('auth: external', () => {
  const tls = { ca, servername: SERVER_NAME, ...client };
  const connection = { host: '127.0.0.1', port: tlsPort, auth: 'external', tls } as const;

  it('logs in with only a certificate, and again after a cut', async () => {
    const proxy = await startProxy(`amqps://nobody:wrong@127.0.0.1:${tlsPort}`);
    const { rabbit, collect } = await watchApp({
      connection: { url: proxy.url, auth: 'external', tls },
      queues: { jobs: {} },
    });
    const handled = await collect('jobs');

    // The broker refuses a `userId` other than that of the connection's user.
    await rabbit.send('jobs', 1, { userId: 'client' });
    proxy.cut();
    await rabbit.send('jobs', 2, { userId: 'client' });

    await expect.poll(() => distinct(handled)).toEqual([1, 2]);
  });

  it("works for the warren command's connection, whose management URL then needs a login", async () => {
    const { settings } = Configuration.load({ config: { connection } });

    expect(await withBroker(compilePlan(settings, 'test'), async () => 'connected')).toBe('connected');
    expect(() => new ManagementApi(broker().managementUrl, settings.connection)).toThrow('needs a user name');
  });

  it('fails at once for a certificate whose name is no user', async () => {
    const stranger = {
      ...connection,
      connectTimeout: '1h',
      tls: { ...tls, ...server, passphrase: undefined },
    };

    expect(await failureOf(startApp({ config: { connection: stranger } }))).toMatchObject({
      code: 'ACCESS_REFUSED',
      message: expect.stringContaining('ssl_cert_login_from'),
    });
  });
});
