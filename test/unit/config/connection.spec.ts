import { generateKeyPairSync } from 'node:crypto';
import { rootCertificates } from 'node:tls';
import { inspect } from 'node:util';
import fc from 'fast-check';
import { describe, expect, it, vi } from 'vitest';
import { Configuration } from '../../../src/config/configuration.js';
import { fromData, toData } from '../../../src/config/config-node.js';
import { merge } from '../../../src/config/merge.js';
import { expectOneProblem, failureOf, fixture, linesOf, load, save } from './load-helpers.js';

const connect = (connection: object) => Configuration.load({ config: { connection } }).settings.connection;
const guest = { secure: false, host: 'h', port: 5672, vhost: '/', username: 'guest', password: 'guest' };

describe('the connection', () => {
  it.each([
    [{ url: 'amqp://h' }, {}],
    [{ url: ' AMQP://h/\n' }, {}],
    [{ url: 'amqp://h/%2F' }, {}],
    [{ url: 'amqps://h' }, { secure: true, port: 5671 }],
    [{ url: 'amqp://[::1]:9' }, { host: '::1', port: 9 }],
    [{ url: 'amqp://%C3%A9:p%40ß@h/a%20b' }, { username: 'é', password: 'p@ß', vhost: 'a b' }],
    [
      { url: 'amqp://u:p@h/v', username: 'U', password: '${P}', vhost: 'V' },
      { username: 'U', password: '${P}', vhost: 'V' },
    ],
    [
      { host: 'h', port: '9', password: '%2F' },
      { port: 9, password: '%2F' },
    ],
    [
      { host: 'h', tls: {} },
      { secure: true, port: 5671 },
    ],
    [{ host: 'h', tls: 'false' }, {}],
  ])('reads %j', (input, node) => {
    expect(connect(input).nodes).toEqual([{ ...guest, ...node }]);
  });

  it('reads any login and vhost back from a URL', () => {
    const text = fc.string({ unit: 'grapheme', minLength: 1, maxLength: 8 });
    const property = fc.property(
      text,
      text,
      text.map((vhost) => `v${vhost}`),
      (username, password, vhost) => {
        const [u, p, v] = [username, password, vhost].map(encodeURIComponent);
        expect(connect({ url: `amqp://${u}:${p}@h/${v}` }).nodes).toEqual([
          { ...guest, username, password, vhost },
        ]);
      },
    );
    fc.assert(property, { seed: 1 });
  });

  it('takes a cluster as a list or joined by commas', () => {
    const { nodes } = connect({ urls: 'amqp://u:a,b@one, amqp://two' });
    expect(nodes.map(({ host, password }) => [host, password])).toEqual([
      ['one', 'a,b'],
      ['two', 'guest'],
    ]);
    expect(connect({ urls: ['amqp://u:a,b@one', 'amqp://two'] }).nodes).toEqual(nodes);
  });

  it("takes the URL's heartbeat unless one is configured", () => {
    expect(connect({ url: 'amqp://h?heartbeat=5' }).heartbeat).toBe(5000);
    expect(connect({ url: 'amqp://h?heartbeat=5', heartbeat: 0 }).heartbeat).toBe(0);
  });

  it.each([
    [{ url: 'amqp://h?frameMax=8192&channelMax=10' }, 8192, 10],
    [{ url: 'amqp://h?frame_max=8192&channel_max=10' }, 8192, 10],
    [{ urls: ['amqp://a', 'amqp://b?frameMax=8192'] }, 8192, undefined],
    [{ url: 'amqp://h?frameMax=8192&channelMax=10', frameMax: '16KiB', channelMax: '0' }, 16_384, 0],
  ])('reads frameMax and channelMax from %j', (input, frameMax, channelMax) => {
    const settings = connect(input);
    expect([settings.frameMax, settings.channelMax]).toEqual([frameMax, channelMax]);
  });

  it("takes config's password function in place of the file's password, and neither calls nor freezes it", () => {
    const password = vi.fn(() => 'p');
    const { connection } = load('connection: { host: h, password: "${UNSET}" }', {
      config: { connection: { password } },
    });

    expect(connection.passwordFunction).toBe(password);
    expect(password).not.toHaveBeenCalled();
    expect(Object.isFrozen(password)).toBe(false);
  });

  it.each([
    [{ auth: 'external' }, { url: 'amqps://other' }, { auth: 'external' }],
    [{ auth: 'external' }, { url: 'amqps://admin:p@other' }, {}],
    [{ auth: 'external' }, { password: 'p' }, {}],
    [{ password: 'p' }, { auth: 'External' }, {}],
  ])('has the login %j overridden by %j', (base, override, kept) => {
    const merged = merge(fromData({ connection: base }), fromData({ connection: override }));
    expect(toData(merged)).toEqual({ connection: { ...kept, ...override } });
  });

  it('refuses a password with auth: external', () => {
    expect(() => connect({ host: 'h', auth: 'external', password: 'p' })).toThrow('sends no password');
  });

  it.each([
    [{}, 'the broker address is missing'],
    [{ url: '' }, 'is empty'],
    [{ url: 'h:5672' }, 'must start with amqp://'],
    [{ url: 'amqp://' }, 'no valid host'],
    [{ url: 'amqp://h:99999' }, 'malformed'],
    [{ url: 'amqp://u:12/34@h' }, 'has an unescaped'],
    [{ url: 'amqp://u:100%@h' }, '"%"'],
    [{ url: 'amqp://h?locale=en' }, 'parameter other than heartbeat'],
    [{ url: 'amqp://h?frameMax=1' }, "the URL's frameMax is out of range"],
    [{ url: 'amqp://h?channel_max=many' }, "the URL's channel_max"],
    [{ host: 'h', frameMax: 4096 }, 'from 8KiB to 1GiB'],
    [{ host: 'h', channelMax: 7 }, 'use 8 or more'],
    [{ host: 'h', channelMax: 65_536 }, '65535'],
    [{ host: 'h', password: Promise.resolve('p') }, 'is a promise; await it first'],
    [{ url: Promise.resolve('amqp://h') }, 'is a promise; await it first'],
    [{ host: 'h', password: Buffer.from('p') }, 'pass a function that returns it'],
    [{ host: 'h', auth: 'oauth' }, 'use one of plain, external'],
    [{ host: 'h', auth: 'external' }, 'set tls.cert and tls.key'],
    [{ url: 'amqps://h', auth: 'external', tls: { servername: 's' } }, 'set tls.cert and tls.key'],
    [{ url: 'amqp://a,amqp://b' }, 'put several in urls'],
    [{ url: 'amqp://h', host: 'h' }, 'keep only one'],
    [{ url: 'amqp://h', port: 1 }, 'put the port in the URL'],
    [{ url: 'amqp://h', tls: {} }, 'use amqps://'],
    [{ urls: [] }, 'at least one'],
    [{ host: 'h:5672' }, 'use the port key'],
    [{ host: 'h', heartbeat: 30 }, 'under a second'],
    [{ host: 'h', tls: { ca: 'absent.pem' } }, 'absent.pem does not exist'],
    [{ host: 'h', tls: { cert: rootCertificates[0] } }, 'both cert and key'],
    [{ host: 'h', tls: { rejectUnauthorized: false } }, 'tls.rejectUnauthorized: unknown key'],
  ])('refuses case %#', (input, text) => {
    expect(linesOf(() => connect(input))).toEqual([expect.stringContaining(text)]);
  });

  it('takes PEM as text, a Buffer or a path', () => {
    const pem = rootCertificates[0] ?? '';
    expect(
      connect({ host: 'h', tls: { ca: [pem, Buffer.from(pem), save(pem, 'ca.pem')], servername: 's' } }).tls,
    ).toEqual({ ca: [pem, pem, pem], servername: 's' });
  });

  it("refuses a key that is not the certificate's", () => {
    const key = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({
      type: 'pkcs8',
      format: 'pem',
      cipher: 'aes-128-cbc',
      passphrase: 'a',
    });
    expect(
      linesOf(() => connect({ host: 'h', tls: { cert: rootCertificates[0], key, passphrase: 'b' } }))[0],
    ).toContain('cert and key cannot be used');
  });

  it('is encrypted when tls is an empty section', () => {
    expect(load('connection:\n  host: h\n  tls:\n').connection.nodes[0]?.secure).toBe(true);
  });

  it('refuses a password that YAML took for a comment', () => {
    expectOneProblem('connection:\n  host: h\n  password: #abc', 'quote a password');
  });

  it("has its address and login replaced by config's", () => {
    const config = { connection: { url: 'amqp://h' } };
    expect(load(fixture('application.yml'), { config }).connection.nodes).toEqual([guest]);
    const yaml = 'connection: { host: "${H}", port: 1, password: "${P}", tls: true, heartbeat: 1s }';
    expect(load(yaml, { config }).connection).toMatchObject({ nodes: [guest], heartbeat: 1000 });
  });

  it('has no nodes when it is optional and its variable is unset', () => {
    expect(load('connection:\n  url: ${URL}', { connectionOptional: true }).connection.nodes).toEqual([]);
  });
});

describe('a password', () => {
  it.each([
    'connection:\n  url: amqp://u:hunter2@h:port',
    'connection:\n  url: amqp://u:hunter2#@h',
    'connection:\n  url: http://u:hunter2@h',
    'connection:\n  host: amqp://u:hunter2@h',
    'connection: amqp://u:hunter2@h',
    'connection: { amqp://u:hunter2@h }',
    'connection: { host: h, password:hunter2 }',
    'connection: { host: h, password: a,hunter2 }',
    'connection: { host: h, pasword: hunter2 }',
    'connection: { host: h, port: hunter2 }',
    'connection: { host: h, tls: { cert: hunter2, key: hunter2 } }',
    ...[
      '"hunter2',
      '*hunter2',
      '!hunter2',
      '|hunter2',
      '@hunter2',
      '"\\hunter2"',
      '[hunter2]',
      '{hunter2}',
      'hunter2: x',
      'a${hunter2}',
      '${hunter2',
      "'a' hunter2",
    ].map((text) => `connection:\n  host: h\n  password: ${text}`),
    'connection:\n  host: h\n\tpassword: hunter2',
    'amqp://u:hunter2@h',
    'amqp://u:hunter2@h: 1',
    'prefix: amqp://u:hunter2@h',
    'prefix: u:hunter2@h',
    'spring.rabbitmq.addresses: amqp://u:hunter2/x@h:y',
    'spring.rabbitmq.password=hunter2',
    'spring:\n  rabbitmq:\n    password:hunter2',
  ])('is not in the error for %j', (yaml) => {
    expect(
      inspect(
        failureOf(() => load(yaml)),
        { depth: null },
      ),
    ).not.toContain('unter2');
  });
});
