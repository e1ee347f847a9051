import { readFileSync } from 'node:fs';
import { copyFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as common from '@nestjs/common';
import * as api from '@opentelemetry/api';
import * as exporter from '@opentelemetry/exporter-prometheus';
import * as sdk from '@opentelemetry/sdk-metrics';
import * as warren from 'nestjs-warren';
import * as otel from 'nestjs-warren/otel';
import { Outbox, OutboxModule } from 'nestjs-warren/outbox';
import { beforeAll, expect, it, onTestFinished } from 'vitest';
import { parse, stringify } from 'yaml';
import { freePort } from '../../../tools/broker/ports.js';
import { findPrometheus, type PrometheusPrograms } from '../../../tools/prometheus/installation.js';
import { ServerLog } from '../../../tools/server-log.js';
import { handlerOf } from '../../support/handler-provider.js';
import { bootApp, startProxy, testConfig, testPrefix } from '../../support/index.js';
import { manualSection } from '../../support/manual.js';
import { usePostgres } from '../../support/postgres.js';
import { repositoryRoot, scratchFolder, succeed } from '../../support/processes.js';
import { Recipe, setVariable } from '../docs/recipes/run-recipe.js';
import { ALERT_CASES, TARGET } from './alert-cases.js';

const RULES_FILE = join(repositoryRoot, 'docs/prometheus-alerts.yml');
const rules: { alert: string; expr: string }[] = parse(readFileSync(RULES_FILE, 'utf8')).groups.flatMap(
  (group: { rules: unknown[] }) => group.rules,
);
const alertNames = rules.map(({ alert }) => alert);

const { openPool, server: postgres } = usePostgres();
let programs: PrometheusPrograms;
beforeAll(async () => {
  programs = await findPrometheus();
}, 240_000);

/** Runs the manual's example, with this configuration in place of its file. */
async function loadExample(config: warren.RabbitConfig) {
  const port = await freePort();
  setVariable('OTEL_EXPORTER_PROMETHEUS_HOST', '127.0.0.1');
  setVariable('OTEL_EXPORTER_PROMETHEUS_PORT', String(port));
  const forRoot = (options: warren.RabbitModuleOptions) =>
    warren.RabbitModule.forRoot({ ...options, file: undefined, config: testConfig(config) });
  const packages: Record<string, unknown> = {
    '@nestjs/common': common,
    '@opentelemetry/api': api,
    '@opentelemetry/exporter-prometheus': exporter,
    '@opentelemetry/sdk-metrics': sdk,
    'nestjs-warren': { RabbitModule: { forRoot } },
    'nestjs-warren/otel': otel,
  };
  const example = new Recipe(manualSection('prometheus.md', 'Export the metrics'));
  const { provider: module } = example.load({ require: (name) => packages[name] });
  onTestFinished(async () => {
    await (api.metrics.getMeterProvider() as sdk.MeterProvider).shutdown();
    api.metrics.disable();
  });
  return { module, target: `127.0.0.1:${port}` };
}

/** Starts Prometheus on the manual's configuration, with this target and shorter intervals. */
async function startPrometheus(target: string) {
  const folder = await scratchFolder();
  const config = new Recipe(manualSection('prometheus.md', 'Load the rules')).block('yml');
  expect(config).toContain('shop:9464');
  await writeFile(
    join(folder, 'prometheus.yml'),
    config.replace('shop:9464', target).replaceAll('15s', '1s'),
  );
  await copyFile(RULES_FILE, join(folder, 'prometheus-alerts.yml'));
  await succeed([programs.promtool, 'check', 'config', 'prometheus.yml'], folder);

  const address = `127.0.0.1:${await freePort()}`;
  const flags = [
    '--config.file=prometheus.yml',
    '--storage.tsdb.path=data',
    `--web.listen-address=${address}`,
  ];
  const log = new ServerLog('Prometheus', { cwd: folder });
  const server = log.run([programs.prometheus, ...flags]);
  onTestFinished(async () => {
    await server.kill();
  });
  await log.untilReady(server, async () => expect((await fetch(`http://${address}/-/ready`)).ok).toBe(true));
  async function query(expression: string) {
    const response = await fetch(`http://${address}/api/v1/query?query=${encodeURIComponent(expression)}`);
    const { data } = (await response.json()) as any;
    return data.result as { metric: Record<string, string>; value: [number, string] }[];
  }
  return {
    query,
    value: async (expression: string) => (await query(expression)).map(({ value }) => Number(value[1])),
    /** The alerts whose condition holds. Most are still pending, because their `for` is a minute or more. */
    alerts: async () => (await query('count by (alertname) (ALERTS)')).map(({ metric }) => metric.alertname),
  };
}

it('lists every rule in the manual, and fires each at the right time under promtool', async () => {
  const listed = manualSection('prometheus.md', 'The alerts').matchAll(/^\| `(\w+)`/gm);
  expect(Array.from(listed, ([, name]) => name)).toEqual(alertNames);
  expect(Object.keys(ALERT_CASES)).toEqual(alertNames);

  const selector = (labels: object) =>
    Object.entries({ ...TARGET, ...labels }).map(([k, v]) => `${k}="${v}"`);
  const tests = Object.entries(ALERT_CASES).flatMap(([alertname, cases]) =>
    cases.map(({ series, quiet, fires, labels, summary }) => ({
      interval: '1m',
      input_series: series.map(([name, own, values]) => ({
        series: `${name}{${selector(own).join()}}`,
        values,
      })),
      alert_rule_test: [
        ...quiet.map((minute) => ({ alertname, eval_time: `${minute}m`, exp_alerts: [] })),
        {
          alertname,
          eval_time: `${fires}m`,
          exp_alerts: [{ exp_labels: labels, exp_annotations: { summary } }],
        },
      ],
    })),
  );
  const folder = await scratchFolder();
  await writeFile(join(folder, 'tests.yml'), stringify({ rule_files: [RULES_FILE], tests }));

  expect(await succeed([programs.promtool, 'test', 'rules', 'tests.yml'], folder)).toContain('SUCCESS');
});

it("is scraped by Prometheus, whose rules notice a real app's problems", async () => {
  const proxy = await startProxy();
  const { module, target } = await loadExample({
    connection: { url: proxy.url },
    publish: { maxPending: 4 },
    queues: {
      orders: { retry: { delays: [0] } },
      // An open breaker with this pause would hold messages too long, which is a `consumer.warning`.
      mail: { breaker: { failures: 1, within: '1m', pause: '1h' } },
      news: { perInstance: true },
    },
  });
  const pool = openPool();
  const fail = () => Promise.reject(new Error('The store is down'));
  const { app, rabbit } = await bootApp({
    imports: [module, OutboxModule.forRoot({ pool, schema: testPrefix(), pollInterval: 50 })],
    providers: ['orders', 'mail', 'news'].map((queue) => handlerOf(queue, fail)),
  });
  const { query, value, alerts } = await startPrometheus(target);
  const raised = new Set(['WarrenWarning']);
  async function expectNewAlerts(...names: string[]) {
    for (const name of names) raised.add(`Warren${name}`);
    await expect
      .poll(async () => new Set(await alerts()), { timeout: 60_000, interval: 250 })
      .toEqual(raised);
  }
  await expectNewAlerts();
  expect(await value('warren_connection_state{warren_state="up"}')).toEqual([1, 1]);

  for (const queue of ['orders', 'mail', 'news']) await rabbit.send(queue, {});
  const outbox = app.get(Outbox);
  await outbox.transaction((tx) => outbox.publish(tx, 'amq.direct', testPrefix(), 'matches no binding'));
  await pool.query("UPDATE warren_outbox SET written_at = written_at - interval '1 hour'");
  await expectNewAlerts('MessagesParked', 'MessagesDropped', 'BreakerOpen', 'OutboxRefused', 'OutboxLate');
  expect(await value('warren_outbox_backlog')).toEqual([1]);
  expect(await value('floor(warren_outbox_oldest_age_seconds / 3600)')).toEqual([1]);

  proxy.refuse();
  proxy.cut();
  await expect(rabbit.send('orders', {}, { timeout: 50 })).rejects.toThrow();
  const giveUp = new AbortController();
  onTestFinished(() => giveUp.abort());
  for (let count = 0; count < 4; count++)
    rabbit.send('orders', {}, { timeout: '5m', signal: giveUp.signal }).catch(() => {});
  await postgres().kill();
  await expectNewAlerts(
    'ConnectionDown',
    'ConsumerDown',
    'PublishesFailing',
    'PublishBufferFilling',
    'OutboxDown',
  );

  // This covers the rules that were not raised above: a misspelt name or label would match no series.
  for (const { alert, expr } of rules) {
    const [selector] = /(warren|messaging)_[a-z]+_\w+(\{.*?\})?/.exec(expr)!;
    expect(await query(selector), alert).not.toEqual([]);
  }
}, 240_000);
