import { Canaries } from '../../admin/doctor/canaries.js';
import { CanaryObjects } from '../../admin/doctor/canary-objects.js';
import { examine } from '../../admin/doctor/examine.js';
import { finding, isFinding, type Result } from '../../admin/doctor/results.js';
import { ManagementApi } from '../../admin/management-api.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import type { Plan } from '../../topology/plan.js';
import type { ServerInfo } from '../../transport/inspector.js';
import { Exit, type WarrenCommand } from '../command.js';
import { withBroker } from '../connection.js';
import type { Invocation } from '../invocation.js';
import { managementUrlOption, maxDelayOption } from '../options.js';
import { printResults, resultsAsJson } from '../results.js';
import type { Terminal } from '../terminal.js';
import { count } from '../wording.js';

interface Options {
  readonly managementUrl?: string;
  readonly maxDelay?: number;
}

const INTERRUPTIONS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

export const doctor: WarrenCommand<Options> = {
  usage: 'doctor',
  summary: 'tell whether this broker keeps the promises for this file, leaving nothing behind',
  options: [managementUrlOption('to see policies, limits and stuck messages'), maxDelayOption()],
  examples: ['warren doctor', 'warren doctor --management-url http://rabbit.internal:15672 --max-delay 30d'],

  async run(invocation) {
    const { terminal } = invocation;
    const { server, results } = await diagnose(invocation);
    const report = resultsAsJson(results);
    printResults(results, terminal);
    const verdict = report.findings.length > 0 ? count(report.findings.length, 'finding') : 'No findings';
    terminal.line(
      `${verdict}, ${count(report.notes.length, 'note')}, ${report.unchecked.length} not checked.`,
    );
    terminal.json({
      broker: server ? { product: server.product, version: server.version } : null,
      ...report,
    });
    return results.some(isFinding) ? Exit.finding : Exit.fine;
  },
};

async function diagnose(
  invocation: Invocation<Options>,
): Promise<{ server?: ServerInfo; results: readonly Result[] }> {
  const { managementUrl, maxDelay = 0 } = invocation.options;
  const plan = invocation.plan({ declaring: true });
  const api =
    managementUrl === undefined ? undefined : new ManagementApi(managementUrl, plan.settings.connection);

  // A command declares nothing as it connects, so this event can only be about the broker itself.
  let unsupported: string | undefined;
  const examination = await withBroker(
    plan,
    (broker) => examine({ plan, appPlan: invocation.plan(), maxDelay }, { ...broker, api }),
    (event): void => {
      if (event.type === 'topology.failed') unsupported = event.reason;
    },
  ).catch((error: unknown) => {
    if (unsupported === undefined) throw error;
  });
  if (!examination) return { results: [finding('product', unsupported!, 'No app starts until then.')] };

  const { server, results, missingQueues, allowsCanaries } = examination;
  const canaries = allowsCanaries ? await sendCanaries(plan, missingQueues, invocation.terminal) : [];
  // The management API has told these already, and of the real objects.
  const isNews = ({ code }: Result): boolean => !api || (code !== 'max-queues' && code !== 'policy');
  return { server, results: [...results, ...canaries.filter(isNews)] };
}

async function sendCanaries(plan: Plan, missingQueues: number, terminal: Terminal): Promise<Result[]> {
  const objects = new CanaryObjects();
  const stop = new AbortController();
  const interrupt = (): void => stop.abort(new Error('Interrupted.'));
  // Not `once`: under npx, one Ctrl-C arrives twice.
  for (const signal of INTERRUPTIONS) process.on(signal, interrupt);
  try {
    return await withBroker(plan, (broker) =>
      new Canaries(plan, objects, broker, stop.signal).send(missingQueues),
    );
  } finally {
    await removeCanaries(plan, objects, terminal).finally(() => {
      for (const signal of INTERRUPTIONS) process.off(signal, interrupt);
    });
  }
}

/** On a new connection, since the canaries may have lost theirs. */
async function removeCanaries(plan: Plan, objects: CanaryObjects, terminal: Terminal): Promise<void> {
  if (objects.remaining.length === 0) return;
  await withBroker(plan, ({ maintenance }) => objects.remove(maintenance)).catch((error: unknown) => {
    for (const { kind, name } of objects.remaining) terminal.note(`left behind: ${kind} ${name}`);
    throw new RabbitError(
      'CONNECTION_FAILED',
      `The canaries' objects could not be deleted. The queues expire in 5 minutes, and take the exchanges that are bound to them along. ${errorMessage(error)}`,
    );
  });
}
