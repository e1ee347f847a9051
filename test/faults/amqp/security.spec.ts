import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { RabbitAdmin, RabbitModule, RabbitMonitor, type RabbitConfig } from 'nestjs-warren';
import { afterAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { freePort } from '../../../tools/broker/ports.js';
import { temporaryFolder } from '../../../tools/cleanup-on-exit.js';
import { bootApp, captureLogs, startApp, startProxy, unique } from '../../support/index.js';
import { makeCertificates, SERVER_NAME } from './certificates.js';
import { ownBroker } from '../../support/own-broker.js';
import { failureOf, watchApp } from '../../support/watch-app.js';

type Connection = NonNullable<RabbitConfig['connection']>;

const SECRET = 'pl4nted';
const planted = { username: 'app', password: `${SECRET}-p@ss/wörd`, vhost: '/' };
const logins = [
  planted,
  { username: 'a:b@c/d', password: ':/?#[]@!$&\'()*+,;="\\', vhost: 'a/b?c#d' },
  { username: 'josé', password: 'пароль密码🔑', vhost: 'größe' },
  { username: '100%', password: '%41%zz%', vhost: '%2F%' },
  { username: 'two words', password: ' spaces around ', vhost: 'a + b' },
  { username: '007', password: '0123', vhost: '5' },
];

const folder = await temporaryFolder('security');
afterAll(() => folder.remove());
const { ca, server, client, stranger } = await makeCertificates(folder.path, `${SECRET}-phrase`);
const tlsPort = await freePort();

const broker = ownBroker(async () => {
  const all = [...logins, { username: 'guest', password: 'guest', vhost: '/' }];
  const definitions = {
    vhosts: [...new Set(all.map(({ vhost }) => vhost))].map((name) => ({ name })),
    users: all.map(({ username, password }) => ({ name: username, password, tags: '' })),
    permissions: all.map(({ username, vhost }) => ({
      user: username,
      vhost,
      configure: '.*',
      write: '.*',
      read: '.*',
    })),
  };
  await writeFile(join(folder.path, 'definitions.json'), JSON.stringify(definitions));
  return {
    config: {
      load_definitions: join(folder.path, 'definitions.json'),
      'listeners.ssl.1': `127.0.0.1:${tlsPort}`,
      'ssl_options.cacertfile': ca,
      'ssl_options.certfile': server.cert,
      'ssl_options.keyfile': server.key,
      'ssl_options.verify': 'verify_peer',
      'ssl_options.fail_if_no_peer_cert': true,
    },
  };
});

const host = '127.0.0.1';
const plainPort = () => broker().node.ports.amqp;
const goodTls = { ca, servername: SERVER_NAME, ...client };

function urlOf({ username, password, vhost }: typeof planted, port = plainPort(), scheme = 'amqp') {
  const [user, pass, path] = [username, password, vhost].map(encodeURIComponent);
  return `${scheme}://${user}:${pass}@${host}:${port}/${path}`;
}

async function roundTrip(connection: Connection) {
  const watched = await watchApp({ connection, queues: { jobs: {} } });
  const handled = await watched.collect('jobs');
  await watched.rabbit.send('jobs', 1);
  await expect.poll(() => handled).toEqual([1]);
  return { ...watched, handled };
}

/** The connect timeout is longer than the test's, so the test passes only if start-up fails without waiting for it. */
const refusalOf = (connection: Connection) =>
  failureOf(startApp({ config: { connection: { connectTimeout: '1h', ...connection } } }));

describe('TLS', () => {
  it('works with a client certificate from files, and again after a cut', async () => {
    const proxy = await startProxy(`amqps://${host}:${tlsPort}`);
    const { rabbit, handled } = await roundTrip({ url: proxy.url, tls: goodTls });

    proxy.cut();
    await rabbit.send('jobs', 2);

    await expect.poll(() => handled).toContain(2);
  });

  it('works with PEM text, and with a list of CAs of which one is right', async () => {
    const [other, own, cert, key] = await Promise.all(
      [stranger.cert, ca, client.cert, client.key].map((file) => readFile(file, 'utf8')),
    );

    const { health } = await roundTrip({
      host,
      port: tlsPort,
      tls: { ...goodTls, ca: [other!, own!], cert, key },
    });

    expect(health().connections).toMatchObject([
      { node: `${host}:${tlsPort}` },
      { node: `${host}:${tlsPort}` },
    ]);
  });

  it.each([
    ['a server that another authority signed', { ca: stranger.cert }, /self.signed|unable to verify/],
    ['a server that no known authority signed', { ca: undefined }, /self.signed|unable to verify/],
    ['a server with another name', { servername: 'other.test' }, /other\.test.*rabbit\.test/],
    ['a server whose certificate lacks the host', { servername: undefined }, /IP: 127\.0\.0\.1/],
    [
      'a client without a certificate',
      { cert: undefined, key: undefined, passphrase: undefined },
      /certificate required/,
    ],
    ['a client that another authority signed', { ...stranger, passphrase: undefined }, /alert/],
  ])('fails at once for %s', async (_, change, reason) => {
    const error = await refusalOf({ host, port: tlsPort, tls: { ...goodTls, ...change } });

    expect(error).toMatchObject({ code: 'CONNECTION_FAILED', message: expect.stringMatching(reason) });
    expect(error.message).toContain('connection.tls');
  });

  it('verifies the server even when the environment says not to', async () => {
    vi.stubEnv('NODE_TLS_REJECT_UNAUTHORIZED', '0');
    onTestFinished(() => void vi.unstubAllEnvs());

    expect((await refusalOf({ host, port: tlsPort, tls: { ...goodTls, ca: stranger.cert } })).code).toBe(
      'CONNECTION_FAILED',
    );
  });

  it('names the plugin to enable when the broker offers no login by certificate', async () => {
    expect(await refusalOf({ host, port: tlsPort, tls: goodTls, auth: 'external' })).toMatchObject({
      code: 'ACCESS_REFUSED',
      message: expect.stringContaining('rabbitmq_auth_mechanism_ssl'),
    });
  });

  it('mentions TLS in the error when only one side uses it', async () => {
    expect((await refusalOf({ host, port: plainPort(), tls: goodTls })).message).toMatch(
      /TLS with .* Check the port/s,
    );
    expect((await refusalOf({ host, port: tlsPort, connectTimeout: '3s' })).message).toContain('expects TLS');
  });
});

describe.each(logins)('the user $username with the vhost $vhost', (login) => {
  it('logs in by fields', async () => {
    expect((await roundTrip({ host, port: plainPort(), ...login })).health().status).toBe('up');
  });

  it('logs in by URL', async () => {
    expect((await roundTrip({ url: urlOf(login) })).health().status).toBe('up');
  });
});

describe('the broker password', () => {
  /** Returns all the text that a logger or an error tracker could extract from these values. */
  function expectNoSecretIn(...values: unknown[]) {
    const options = { depth: null, showHidden: true, maxArrayLength: null, maxStringLength: null };
    const text = inspect(values, options) + JSON.stringify(values);
    expect(text).not.toContain(SECRET);
    expect(text).not.toContain(
      Buffer.from(SECRET)
        .toString('hex')
        .replace(/..(?=.)/g, '$& '),
    );
  }

  it('is in no error or log of a start-up that fails', async () => {
    const closed = await startProxy(broker().url);
    closed.refuse();
    const address = `${host}:${plainPort()}`;
    const attempts: Connection[] = [
      { url: urlOf({ ...planted, password: `${SECRET}-wrong` }) },
      { url: urlOf({ ...planted, vhost: 'nowhere' }) },
      { url: urlOf(planted, Number(new URL(closed.url).port)), connectTimeout: 300 },
      { url: urlOf(planted, tlsPort, 'amqps'), tls: { ...goodTls, servername: 'other.test' } },
      { url: urlOf(planted, tlsPort, 'amqps'), tls: { ...goodTls, passphrase: `${SECRET}-wrong` } },
      { url: `amqp://app:${planted.password}@${address}` },
      { url: `amqp://app:${SECRET}%zz@${address}` },
      { url: `amqp://app:${SECRET}@${host}:99999` },
      { url: `http://app:${SECRET}@${address}` },
      { host: `app:${SECRET}@${host}` },
    ];

    const errors: unknown[] = [];
    for (const connection of attempts) errors.push(await refusalOf(connection));

    expect(errors).toEqual(attempts.map(() => expect.objectContaining({ name: 'RabbitError' })));
    expectNoSecretIn(errors, captureLogs().logs);
  });

  it.each([
    ['a quote that never ends', `password: "${SECRET}`],
    ['a wrong indent', `password: ${SECRET}\n     vhost: a`],
    ['a misspelt key', `pasword: ${SECRET}`],
    ['an alias', `password: *${SECRET}`],
    ['a tag', `password: !${SECRET} x`],
    ['a list', `password: [${SECRET}]`],
    ['a repeated key', `password: ${SECRET}\n  password: ${SECRET}`],
  ])('is not in the error for a YAML line with %s', async (_, line) => {
    const file = join(folder.path, `${unique('rabbit')}.yaml`);
    await writeFile(file, `connection:\n  url: ${broker().url}\n  ${line}\n`);

    const error = await failureOf(bootApp({ imports: [RabbitModule.forRoot({ file })] }));

    expect(error.code).toBe('INVALID_CONFIG');
    expectNoSecretIn(error, captureLogs().logs);
  });

  it('is in no log, error, event, status or health output of an outage', async () => {
    const proxy = await startProxy(urlOf(planted, tlsPort, 'amqps'));
    const { app, rabbit, logs, events, health, becomes, close } = await roundTrip({
      url: proxy.url,
      tls: goodTls,
    });
    const seen: unknown[] = [health(), await failureOf(app.get(RabbitAdmin).inspect(unique('missing')))];

    proxy.refuse();
    proxy.cut();
    await expect.poll(() => health().message).toContain('Cannot reach');
    seen.push(health(), app.get(RabbitMonitor).status());
    seen.push(
      await failureOf(rabbit.send('jobs', 1, { timeout: 50 })),
      await failureOf(rabbit.request('', 'jobs', 1, { timeout: 50 })),
    );
    seen.push(inspect([rabbit, app.get(RabbitAdmin), app.get(RabbitMonitor)], { depth: 4 }));
    proxy.heal();
    await becomes('up');
    await close();

    expect(logs.join()).toContain('Lost the connection');
    expect(events).toContainEqual(expect.objectContaining({ type: 'connection.down' }));
    expectNoSecretIn(seen, events, logs);
  });
});
