import { Test } from '@nestjs/testing';
import { RabbitModule } from 'nestjs-warren';
import { ConfigModule } from '@nestjs/config';
import { MemoryBroker } from 'nestjs-warren/testing';
import { expect, it, onTestFinished, vi } from 'vitest';
import { CommandContext } from '../../../src/cli/command-context.js';
import { runProgram } from '../../../src/cli/program.js';
import { ConnectionRegistry } from '../../../src/nest/connection-registry.js';
import type { Plan } from '../../../src/topology/plan.js';
import { save } from '../config/load-helpers.js';

const files = {
  base: `
connection: { url: "\${SAME_PLAN_URL}" }
defaults: { type: quorum, prefetch: 3 }
exchanges: { shop: { name: shop.events } }
queues: { audit: { maxLength: 1, bindings: [{ exchange: shop, routingKey: "#" }] } }`,
  override: 'defaults: { deliveryLimit: 9 }\nqueues: { audit: { maxLength: "${SAME_PLAN_LENGTH}" } }',
  orders:
    'exchanges: { orders: {} }\nqueues: { orders: { bindings: [{ exchange: shop, routingKey: order.* }] } }',
  ordersOverride: 'queues: { orders: { messageTtl: "${SAME_PLAN_TTL:-1s}" } }',
  mail: 'queues: { mail: { bindings: [{ exchange: orders, routingKey: mail }] } }',
};
const ENV = `# Node's own parser misreads the next two lines.
a line without a value
SAME_PLAN_LENGTH: 50
export SAME_PLAN_TTL = "2m" # a comment
SAME_PLAN_URL=amqp://unused.invalid/shop
`;

function unsetVariables() {
  for (const name of ['URL', 'LENGTH', 'TTL']) delete process.env[`SAME_PLAN_${name}`];
}

async function planOfCommand(...args: string[]): Promise<Plan> {
  const { argv } = process;
  // The command finds its package.json from the path of the running script.
  process.argv = [process.execPath, import.meta.filename];
  onTestFinished(() => void (process.argv = argv));
  vi.spyOn(process.stdout, 'write').mockReturnValue(true);
  const loadPlan = vi.spyOn(CommandContext.prototype, 'loadPlan');
  expect(await runProgram(['check', '--strict', ...args])).toBe(0);
  return loadPlan.mock.results[0]!.value;
}

it('compiles the same plan in the command as in the app', async () => {
  onTestFinished(unsetVariables);
  const [base, override, orders, ordersOverride, mail] = Object.entries(files).map(([name, text]) =>
    save(text, `${name}.yaml`),
  );
  const envFile = save(ENV, '.env');
  const app = await Test.createTestingModule({
    imports: [
      ConfigModule.forRoot({ envFilePath: envFile }),
      RabbitModule.forRoot({ file: [base, override], transport: new MemoryBroker() }),
      RabbitModule.forFeature({ file: [orders, ordersOverride] }),
      RabbitModule.forFeature({ file: mail }),
    ],
  }).compile();
  await app.init();
  const inApp = app.get(ConnectionRegistry).runtimes[0]!.plan;
  await app.close();
  unsetVariables();

  const root = ['-f', base, '-f', override, '--env-file', envFile];
  const features = ['--feature', `${orders},${ordersOverride}`, '--feature', mail];
  const inCommand = await planOfCommand(...root, ...features);

  for (const part of ['settings', 'topology', 'exchanges', 'queues'] as const) {
    expect(inCommand[part], part).toEqual(inApp[part]);
  }
  expect(inCommand.settings.queues).toMatchObject([
    { key: 'audit', maxLength: 50 },
    { key: 'orders', type: 'quorum', deliveryLimit: 9, messageTtl: 120_000 },
    { key: 'mail', type: 'quorum', consume: { prefetch: 3 } },
  ]);
});
