import { describe, expect, it } from 'vitest';
import { api, managed, testVhost, type TestVhost } from '../../support/test-vhost.js';
import { workspace } from '../../support/cli-workspace.js';

const EXPORT = {
  users: [{ name: 'shop', password_hash: 's3cret-hash', tags: [] }],
  vhosts: [{ name: '/' }],
  permissions: [{ user: 'shop', vhost: '/', configure: '.*', write: '.*', read: '.*' }],
  parameters: [{ vhost: '/', component: 'shovel', name: 'old', value: { 'src-uri': 'amqp://u:s3cret@old' } }],
  policies: [{ vhost: '/', name: 'cap', pattern: '.*', definition: { 'max-length': 5 } }],
  exchanges: [
    { vhost: '/', name: 'events', type: 'topic', durable: true, auto_delete: false, arguments: {} },
  ],
  queues: [
    {
      vhost: '/',
      name: 'orders',
      durable: true,
      auto_delete: false,
      arguments: { 'x-message-ttl': 900_000, 'x-dead-letter-exchange': 'events' },
    },
  ],
  bindings: ['order.*', '#'].map((key) => ({
    vhost: '/',
    source: 'events',
    destination: 'orders',
    destination_type: 'queue',
    routing_key: key,
    arguments: {},
  })),
};

const YAML = `connection:
  url: \${RABBITMQ_URL}
exchanges:
  events:
    type: topic
queues:
  orders:
    type: classic
    messageTtl: 15m
    deadLetter:
      exchange: events
    bindings:
      - { exchange: events, routingKey: [ order.*, "#" ] }
`;

async function importOf(content: string | Buffer, ...options: string[]) {
  const { write, warren } = await workspace();
  await write('export.json', content);
  return warren('import', 'export.json', ...options);
}

/** Imports an export, saves the result as rabbit.yaml, and expects that to match the broker. */
async function roundTrip({ write, warren, url }: TestVhost, exported: object, ...options: string[]) {
  await write('export.json', JSON.stringify(exported));
  const imported = await warren('import', 'export.json', ...options);
  await write('rabbit.yaml', imported.stdout);
  expect(imported.code).toBe(0);
  for (const result of await Promise.all([managed, []].map((how) => warren('diff', '--url', url, ...how)))) {
    expect(result).toMatchObject({ code: 0, stderr: '', stdout: expect.stringMatching(/^No differences/) });
  }
  return imported;
}

describe('warren import', () => {
  it('writes the topology with no credentials, and names what it left out', async () => {
    const { code, stdout, stderr } = await importOf(JSON.stringify(EXPORT));

    expect([code, stdout]).toEqual([0, YAML]);
    expect(stderr).toBe(
      ['user "shop"', 'permissions', 'policy "cap"', '"shovel" parameter "old"']
        .map((what) => `left out ${what}\n`)
        .join(''),
    );
  });

  it('writes a file that matches the broker, from the export of a vhost and of the cluster', async () => {
    const here = await testVhost();
    const channel = await here.broker.channel();
    const odd = ['<<', '__proto__', '007', 'yes', 'a: b # c', '${HOME}', '$${x}', 'ü "\\'];
    await channel.assertExchange('spare', 'fanout', { internal: true });
    await channel.assertExchange('events', 'topic', { alternateExchange: 'spare' });
    await channel.assertExchange('scans', 'headers', { durable: false, alternateExchange: 'gone' });
    await channel.bindExchange('scans', 'events', 'scan.#');
    await channel.assertQueue('plain', { deadLetterExchange: 'gone', maxPriority: 5, expires: 86_400_001 });
    await channel.assertQueue('log', { arguments: { 'x-queue-type': 'stream', 'x-max-age': '7D' } });
    for (const name of ['safe', 'safe.dlq']) {
      await channel.assertQueue(name, { arguments: { 'x-queue-type': 'quorum' } });
    }
    await channel.bindQueue('plain', 'spare', 'ignored');
    await channel.bindQueue('plain', 'amq.direct', '');
    await channel.bindQueue('plain', 'scans', '', {});
    await channel.bindQueue('safe', 'scans', 'ignored', { 'x-match': 'any', pages: 2, text: '2', 'x-no': 1 });
    await channel.bindQueue('log', 'scans', '', { 'x-match': 'all-with-x', 'x-yes': true });
    for (const name of odd) {
      await channel.assertExchange(name, 'direct');
      await channel.assertQueue(name, { deadLetterExchange: name, arguments: { note: [`${name}\n`] } });
      await channel.bindQueue(name, name, name);
    }
    // Only in a routing key: RabbitMQ 3.13 closes the connection when a missing name is not Latin-1.
    await channel.bindQueue('plain', 'events', '日本\u202e');

    const ofVhost = await roundTrip(here, await here.definitions());
    const ofCluster = await roundTrip(here, await api('GET', 'definitions'), '--vhost', here.vhostName);

    expect(ofVhost.stderr).toBe('');
    expect(ofVhost.stdout).toContain('parkIn: safe.parked');
    expect(ofVhost.stdout).not.toMatch(/declare: false|\u202e/);
    expect(ofCluster.stdout.split('\n').toSorted()).toEqual(ofVhost.stdout.split('\n').toSorted());
  });

  it('leaves the delay ladder and plain parking queues to the module', async () => {
    const here = await testVhost({ queues: { orders: { type: 'quorum', retry: { delays: [1000] } } } });
    await here.warren('apply');

    const { stdout, stderr } = await roundTrip(here, await here.definitions());

    expect(stdout.match(/^ {2}\S+:$/gm)).toEqual(['  orders:']);
    expect(stderr).toMatch(/left out \d+ queues that nestjs-warren creates itself/);
    expect(await here.warren('dlq', 'list', 'orders', '--url', here.url)).toMatchObject({ code: 0 });
  });

  it('writes declare: false for what the configuration cannot express, and says why', async () => {
    const here = await testVhost();
    const channel = await here.broker.channel();
    await channel.assertQueue('flat', { maxPriority: 0 });
    await channel.assertQueue('linked', { arguments: { upstream: 'amqp://u:s3cret@old' } });
    await channel.assertQueue('unsure', {
      deadLetterExchange: '',
      arguments: { 'x-queue-type': 'quorum', 'x-dead-letter-strategy': 'at-least-once' },
    });
    await channel.assertExchange('inner', 'topic', { internal: true });
    await channel.bindQueue('flat', 'inner', '#');

    // An export by rabbitmqctl omits internal exchanges.
    const { stdout, stderr } = await roundTrip(here, { ...(await here.definitions()), exchanges: [] });

    expect(stdout.match(/declare: false/g)).toHaveLength(4);
    expect(stderr.trim().split('\n').toSorted()).toEqual([
      expect.stringMatching(/of queue "flat": .*maxPriority/),
      expect.stringMatching(/of queue "linked": they contain a password/),
      expect.stringMatching(/of queue "unsure": overflow \(x-overflow\)/),
      expect.stringMatching(/of exchange "inner", which is not in the export/),
    ]);
    expect(stdout + stderr).not.toContain('s3cret');
  });

  const pretty = JSON.stringify(EXPORT, undefined, '\t');

  it.each([
    ['a BOM and CRLF', `\ufeff${pretty.replaceAll('\n', '\r\n')}`],
    ['quoted numbers and flags', pretty.replace(/: (900000|true|false)/g, ': "$1"')],
    ['empty sections', JSON.stringify({ ...EXPORT, topic_permissions: null }).replaceAll('{}', '[]')],
  ])('reads the same from a file with %s', async (_, text) => {
    expect(await importOf(text)).toMatchObject({ code: 0, stdout: YAML });
  });

  it.each([
    ['is not UTF-8 text', Buffer.from(`\ufeff${pretty}`, 'utf16le')],
    ['is not valid JSON on line 5', pretty.replace('"s3cret-hash"', '"s3cret-hash" x')],
    ['is not valid JSON', pretty.replace('"s3cret-hash"', 's3cret-hash')],
    ['it has no queues, exchanges or bindings', '{"error":"not_authorised"}'],
    ['at queues[0].name', '{"queues":[{"durable":true}]}'],
    ['choose one with --vhost', pretty.replace(/"\/",(\s+"name": "orders")/, '"shop",$1')],
    ['larger than the limit of 16 MiB', pretty.padEnd(2 ** 24 + 1)],
  ])('refuses a file with "%s", and does not quote it', async (why, content) => {
    const { code, stdout, stderr } = await importOf(content);

    expect([code, stdout]).toEqual([2, '']);
    expect(stderr).toContain(why);
    expect(stderr).not.toContain('s3cret');
  });
});
