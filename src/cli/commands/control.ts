import { InvalidArgumentError, Option } from 'commander';
import type { ControlOptions } from '../../control/control-client.js';
import {
  type ControlReport,
  describeInstance,
  type Instance,
  type InstanceConsumer,
  type InstanceStatus,
} from '../../control/protocol.js';
import { quote } from '../../message/message.js';
import type { Plan } from '../../topology/plan.js';
import { DURATION_HINT, formatDuration, parseDuration } from '../../util/duration.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import { withBroker } from '../connection.js';
import { pluralize } from '../format.js';
import { styled, type Terminal } from '../terminal.js';

const MAX_TIMEOUT = 3_600_000;

export const status: WarrenCommand<ControlOptions> = {
  usage: 'status',
  summary: 'list the running instances and their consumers (needs control: true)',
  options: [timeoutOption()],
  examples: ['warren status', 'warren status --json'],

  async run(context) {
    const { terminal, options } = context;
    const plan = context.loadPlan({ fileOptional: true });
    const report = await withBroker(plan, ({ control }) => control.status(options));
    for (const instance of report.answers) printStatus(instance, terminal);
    return summarize(report, plan, terminal) ? ExitCode.ok : ExitCode.finding;
  },
};

export const pause = queueCommand('pause', 'stop consuming a queue in every running instance');
export const resume = queueCommand('resume', 'consume a paused queue again in every running instance');

function queueCommand(command: 'pause' | 'resume', summary: string): WarrenCommand<ControlOptions> {
  return {
    usage: `${command} <queue>`,
    summary: `${summary} (needs control: true)`,
    options: [timeoutOption()],
    examples: [`warren ${command} orders`],

    async run(context) {
      const { terminal, options } = context;
      const queue = context.args[0]!;
      const plan = context.loadPlan({ fileOptional: true });
      const report = await withBroker(plan, ({ control }) => control[command](queue, options));
      const labels = {
        done: styled('green', `${command}d`.padEnd(11)),
        'no-handler': styled('dim', 'no handler '),
        failed: styled('red', 'failed     '),
      };
      for (const answer of report.answers)
        terminal.line(
          labels[answer.outcome],
          describeInstance(answer),
          answer.reason ? `: ${answer.reason}` : '',
        );
      const outcomes = new Set(report.answers.map(({ outcome }) => outcome));
      if (outcomes.size === 1 && outcomes.has('no-handler'))
        terminal.line(
          `None of them has a handler on queue ${quote(queue)}. "warren status" lists their queues.`,
        );
      const isComplete = summarize(report, plan, terminal);
      return isComplete && outcomes.has('done') && !outcomes.has('failed') ? ExitCode.ok : ExitCode.finding;
    },
  };
}

/** Prints how many instances answered. Returns whether all did, and there is at least one. */
function summarize({ answers, expected }: ControlReport<Instance>, plan: Plan, terminal: Terminal): boolean {
  terminal.json({ instances: answers, expected });
  const advice = answers.length < expected ? ' The others are busy or cut off. Try a longer --timeout.' : '';
  terminal.line(
    expected === 0
      ? `No instance answered. The apps need control: true, and the prefix ${quote(plan.settings.prefix)}.`
      : `${answers.length} of ${pluralize(expected, 'instance')} answered.${advice}`,
  );
  return expected > 0 && answers.length === expected;
}

function printStatus(instance: InstanceStatus, terminal: Terminal): void {
  const { startedAt, connections, consumers, outbox, mismatches, migrating } = instance;
  const warn = (text: string): void => terminal.line('  ', styled('yellow', text));
  terminal.line(styled('bold', describeInstance(instance)), `, started ${new Date(startedAt).toISOString()}`);
  for (const { role, state, reason } of connections)
    if (state !== 'up') warn(`${role} connection: ${state}${reason ? ` (${reason})` : ''}`);
  for (const consumer of consumers) terminal.line(`  ${describeConsumer(consumer)}`);
  if (outbox) {
    const age = outbox.backlog > 0 ? `, the oldest for ${formatDuration(Math.round(outbox.oldestAge))}` : '';
    terminal.line(`  outbox: ${outbox.state}, ${outbox.backlog} waiting${age}`);
  }
  for (const queue of migrating) warn(`queue ${quote(queue)} is being migrated`);
  for (const { queue, differences } of mismatches)
    for (const difference of differences) warn(`queue ${quote(queue)}: ${difference}`);
}

function describeConsumer(consumer: InstanceConsumer): string {
  const { name, state, reason, running, waiting, breaker, activity, partitions, handlers } = consumer;
  const details = [
    reason ? `${state} (${reason})` : state,
    ...(partitions
      ? [`active on ${partitions.active.length} of ${partitions.count} partitions`]
      : activity
        ? [activity]
        : []),
    `${running} in progress`,
    `${waiting} waiting`,
    ...(breaker ? [`breaker ${breaker}`] : []),
  ];
  return `queue ${quote(name)}: ${details.join(', ')}; ${handlers.join(', ')}`;
}

function timeoutOption(): Option {
  const description = 'how long to wait for instances that do not answer (default: 5s)';
  return new Option('--timeout <duration>', description).argParser((text) => {
    const timeout = parseDuration(text);
    if (timeout !== undefined && timeout > 0 && timeout <= MAX_TIMEOUT) return timeout;
    throw new InvalidArgumentError(`Expected ${DURATION_HINT}, at most 1h.`);
  });
}
