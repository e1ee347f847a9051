import { CanaryChecks } from '../../admin/doctor/canary-checks.js';
import { CanaryTopology } from '../../admin/doctor/canary-topology.js';
import { type CheckResult, finding, isFinding } from '../../admin/doctor/check-result.js';
import { runReadOnlyChecks } from '../../admin/doctor/run-checks.js';
import type { Plan } from '../../topology/plan.js';
import type { ServerInfo } from '../../transport/inspector.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { printResults, resultsAsJson } from '../check-results.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import type { CommandContext } from '../command-context.js';
import { withBroker } from '../connection.js';
import { pluralize } from '../format.js';
import { managementUrlOption, maxDelayOption } from '../options.js';
import { onStopSignal } from '../stop-signals.js';
import type { Terminal } from '../terminal.js';

export const doctor: WarrenCommand<{ maxDelay?: number }> = {
  usage: 'doctor',
  summary: 'check the broker for settings and problems that break the delivery guarantees',
  options: [managementUrlOption('to check policies, limits and stuck messages'), maxDelayOption()],
  examples: ['warren doctor', 'warren doctor --management-url http://rabbit.internal:15672 --max-delay 30d'],

  async run(context) {
    const { terminal } = context;
    const { server, results } = await runChecks(context);
    const report = resultsAsJson(results);
    printResults(results, terminal);
    const verdict = report.findings.length > 0 ? pluralize(report.findings.length, 'finding') : 'No findings';
    terminal.line(
      `${verdict}, ${pluralize(report.notes.length, 'note')}, ${report.unchecked.length} not checked.`,
    );
    terminal.json({
      broker: server ? { product: server.product, version: server.version } : null,
      ...report,
    });
    return results.some(isFinding) ? ExitCode.finding : ExitCode.ok;
  },
};

async function runChecks(
  context: CommandContext<{ maxDelay?: number }>,
): Promise<{ server?: ServerInfo; results: readonly CheckResult[] }> {
  const { maxDelay = 0 } = context.options;
  const plan = context.loadPlan({ declaring: true });
  const management = context.managementApi(plan);

  // The CLI declares nothing on connect, so `topology.failed` can only mean that the broker is unsupported.
  let unsupported: string | undefined;
  const report = await withBroker(
    plan,
    (broker) => runReadOnlyChecks({ plan, appPlan: context.loadPlan(), maxDelay, ...broker, management }),
    (event): void => {
      if (event.type === 'topology.failed') unsupported = event.reason;
    },
  ).catch((error: unknown) => {
    if (unsupported === undefined) throw error;
  });
  if (!report)
    return { results: [finding('product', unsupported!, 'Apps cannot start until this is fixed.')] };

  const { server, results, missingQueues, canRunCanaries } = report;
  const canaries = canRunCanaries ? await sendCanaries(plan, missingQueues, context.terminal) : [];
  // Drop the canaries' `max-queues` and `policy` results if the management API already checked the real queues.
  const repeated = management ? ['max-queues', 'policy'] : [];
  return { server, results: [...results, ...canaries.filter(({ code }) => !repeated.includes(code))] };
}

async function sendCanaries(plan: Plan, missingQueues: number, terminal: Terminal): Promise<CheckResult[]> {
  const objects = new CanaryTopology();
  const stop = new AbortController();
  // The signal listeners must stay registered after the first signal, because under npx one Ctrl-C arrives twice.
  const stopListening = onStopSignal(() => stop.abort(new Error('Interrupted.')));
  try {
    return await withBroker(plan, (broker) =>
      new CanaryChecks(plan, objects, broker, stop.signal).run(missingQueues),
    );
  } finally {
    await removeCanaries(plan, objects, terminal).finally(stopListening);
  }
}

/** Deletes the temporary canary objects over a new connection, because the one that created them may be lost. */
async function removeCanaries(plan: Plan, objects: CanaryTopology, terminal: Terminal): Promise<void> {
  if (objects.remaining.length === 0) return;
  await withBroker(plan, ({ maintenance }) => objects.remove(maintenance)).catch((error: unknown) => {
    for (const { kind, name } of objects.remaining) terminal.note(`left behind: ${kind} ${name}`);
    throw new RabbitError(
      'CONNECTION_FAILED',
      `Could not delete the temporary test queues and exchanges. The queues expire in 5 minutes, which also deletes the exchanges bound to them. ${errorMessage(error)}`,
    );
  });
}
