import type { BrokerAccess } from '../../admin/admin-client.js';
import { requiredTopology } from '../../admin/required-topology.js';
import type { Declaration, Target } from '../../topology/declaration.js';
import { MismatchedQueues } from '../../transport/mismatched-queues.js';
import { RabbitError } from '../../util/errors.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import { withBroker } from '../connection.js';
import { describeObject, pluralize } from '../format.js';
import { maxDelayOption } from '../options.js';
import { styled } from '../terminal.js';

export const apply: WarrenCommand<{ maxDelay?: number }> = {
  usage: 'apply',
  summary: 'declare everything that apps with declare: false need (never deletes)',
  options: [maxDelayOption()],
  examples: ['warren apply', 'warren apply --max-delay 2h --url amqp://admin@rabbit.internal/shop'],

  async run(context) {
    const { terminal, options } = context;
    const plan = context.loadPlan({ declaring: true });
    const { atStartup, onDemand } = requiredTopology(plan, options.maxDelay);
    const steps = [...atStartup, ...onDemand];
    const created: Target[] = [];
    const problems: string[] = [];
    const mismatched = new MismatchedQueues();

    try {
      await withBroker(plan, (broker) =>
        terminal.withProgress('Declaring', async (onProgress) => {
          for (const [index, step] of steps.entries()) {
            try {
              const entry = mismatched.blocking(step)?.entry;
              if (!(entry && (await broker.maintenance.exists(entry))))
                created.push(...(await applyDeclaration(broker, step)));
            } catch (error) {
              if (!(error instanceof RabbitError && error.code === 'TOPOLOGY_MISMATCH')) throw error;
              mismatched.note(step, error);
              problems.push(error.message);
            }
            onProgress(index + 1, steps.length);
          }
        }),
      );
    } finally {
      for (const target of created) terminal.line(styled('green', 'created '), describeObject(target));
    }

    for (const problem of problems) terminal.line(styled('red', 'failed  '), problem);
    const outcome =
      problems.length > 0 ? `${pluralize(problems.length, 'step')} failed` : 'everything is declared';
    terminal.line(`Created ${pluralize(created.length, 'object')}; ${outcome}.`);
    terminal.json({ created, problems });
    return problems.length > 0 ? ExitCode.finding : ExitCode.ok;
  },
};

/** Runs one declaration. Resolves to the exchange or queue that it created, or to an empty list. */
async function applyDeclaration({ client, maintenance }: BrokerAccess, step: Declaration): Promise<Target[]> {
  const isNew = (step.kind === 'queue' || step.kind === 'exchange') && !(await maintenance.exists(step));
  await client.declare([step]);
  return isNew ? [{ kind: step.kind, name: step.name }] : [];
}
