import { Option } from 'commander';
import type { BrokerAccess } from '../../admin/admin-client.js';
import { LiveMigration } from '../../admin/migration/live-migration.js';
import {
  type LiveMigrationPlan,
  needsLiveMigration,
  planLiveMigration,
} from '../../admin/migration/live-migration-plan.js';
import { Migration, prepareMigration } from '../../admin/migration/migration.js';
import {
  lockForMigration,
  type MigrationPlan,
  planMigration,
  queuesToMigrate,
} from '../../admin/migration/migration-plan.js';
import { migrationError } from '../../admin/migration/safety-checks.js';
import type { ControlClient } from '../../control/control-client.js';
import { migrateLive, unlock, waitForLock } from '../../control/migrate-live.js';
import { quote } from '../../message/message.js';
import type { QueueDeclaration } from '../../topology/declaration.js';
import { migrationNames } from '../../topology/migration-names.js';
import type { Plan } from '../../topology/plan.js';
import { describeDifference } from '../../transport/describe-difference.js';
import { errorMessage, RabbitError } from '../../util/errors.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import type { CommandContext } from '../command-context.js';
import { withBroker } from '../connection.js';
import { describeObject, pluralize, withNulls } from '../format.js';
import { managementUrlOption, yesOption } from '../options.js';
import { styled, type Terminal } from '../terminal.js';

type Access = BrokerAccess & { readonly control: ControlClient };
type AnyPlan = MigrationPlan | LiveMigrationPlan;

interface Options {
  readonly live?: boolean;
  readonly bindingsInFile?: boolean;
  readonly despiteSends?: boolean;
  readonly yes?: boolean;
}

const MIGRATION_WARNINGS = [
  "Each message's TTL starts again.",
  'Messages sent directly to the queue can briefly be unroutable, or be lost as the old queue is deleted.',
  'Messages published while a binding is being moved can arrive twice or out of order.',
];

const LIVE_WARNINGS = [
  "Each message's TTL starts again.",
  'Only apps with control: true hold their sends. What others publish meanwhile can arrive twice or out of order, ' +
    'and what they send directly to the queue can be unroutable or lost.',
];

const NO_MANAGEMENT_API_WARNING =
  'Without --management-url, unacked messages of a paused app and undelivered dead letters of a quorum queue ' +
  'cannot be detected, and are deleted with the old queue.';

export const migrate: WarrenCommand<Options> = {
  usage: 'migrate <queue>',
  summary: 'recreate a queue with its configured type, arguments and partitions, keeping its messages',
  options: [
    new Option('--live', 'migrate while the apps run; they need control: true and onMismatch: warn'),
    managementUrlOption('to keep bindings that the file does not list'),
    new Option(
      '--bindings-in-file',
      'instead of --management-url: confirm that the file lists every binding of the queue and its parking queue',
    ),
    new Option(
      '--despite-sends',
      'continue while publishers send directly to the queue; a few of their messages can be lost',
    ),
    yesOption(),
  ],
  examples: [
    'warren migrate orders --management-url http://rabbit.internal:15672',
    'warren migrate orders --bindings-in-file --yes',
    'warren migrate orders --live --bindings-in-file',
  ],

  async run(context) {
    const { managementUrl, bindingsInFile, live } = context.options;
    const plan = context.loadPlan({ declaring: true });
    const queues = queuesToMigrate(plan, context.args[0]!);
    if (live && !(plan.settings.control && plan.settings.onMismatch === 'warn')) {
      const advice = 'Add both, deploy the apps with them, and run this again';
      throw migrationError(
        queues.at(-1)!.name,
        `--live needs control: true and onMismatch: warn in the file. ${advice}`,
      );
    }
    if (managementUrl === undefined && !bindingsInFile) {
      throw migrationError(
        queues.at(-1)!.name,
        'AMQP cannot list its bindings, and any that are not in the file would be lost. Pass --management-url, ' +
          'or --bindings-in-file if the file lists them all',
      );
    }
    const management = context.managementApi(plan);
    return withBroker(plan, (broker) => migrateAll({ ...broker, management }, plan, queues, context));
  },
};

async function migrateAll(
  deps: Access,
  plan: Plan,
  queues: readonly QueueDeclaration[],
  { terminal, options }: CommandContext<Options>,
): Promise<ExitCode> {
  const named = queues.at(-1)!;
  const { live = false } = options;
  const planned: AnyPlan[] = [];
  const lockAll = async (): Promise<void> => {
    for (const { name } of queues.toReversed()) await (live ? waitForLock : lockForMigration)(deps, name);
  };
  const planFor = async (name: string): Promise<AnyPlan | undefined> =>
    live || (await needsLiveMigration(deps, plan, name))
      ? planLiveMigration(deps, plan, name, { appsRun: live })
      : planMigration(
          deps,
          plan,
          queues.find((queue) => queue.name === name)!,
        );

  await lockAll();
  for (const { name } of queues) {
    const migration = await planFor(name);
    if (migration) planned.push(migration);
  }
  if (!planned.some(({ queue }) => queue.name === named.name) && !(await deps.maintenance.exists(named))) {
    throw migrationError(named.name, 'it does not exist on the broker. "warren apply" declares it');
  }

  if (planned.length === 0) {
    const seen = deps.management ? '' : ', as far as AMQP shows';
    terminal.line(`Queue ${quote(named.name)} matches the file${seen}. Nothing to do.`);
  } else {
    printPlan(planned, terminal);
    for (const caveat of live ? LIVE_WARNINGS : MIGRATION_WARNINGS) terminal.note(styled('yellow', caveat));
    if (!deps.management) terminal.note(styled('yellow', NO_MANAGEMENT_API_WARNING));
    if (!options.yes) {
      // Apps that hold a queue for an interrupted run would keep waiting for as long as its lock exists.
      if (live) for (const { name } of queues) await unlock(deps, name);
      await terminal.confirm('Migrate?', 'Cancelled. Nothing was changed.');
      if (live) await lockAll();
    }
    for (const migration of planned) {
      await prepareMigration(deps, migration).catch((error: unknown) =>
        rethrowWithState(error, 'No message was moved.'),
      );
    }
  }

  const migrated = [];
  for (const [index, first] of planned.entries()) {
    // Plan again, because the broker may have changed during the confirmation prompt or the previous migration.
    const migration = options.yes && index === 0 ? first : await planFor(first.queue.name);
    if (!migration) continue;
    const messages = await runMigration(deps, migration, terminal, options);
    const { queue, differences, unlistedBindings } = migration;
    if (live) await unlock(deps, queue.name);
    const moved = pluralize(messages, 'message');
    terminal.line(styled('green', 'migrated '), `${describeObject(queue)}, and moved ${moved}`);
    migrated.push({ queue: queue.name, messages, differences: withNulls(differences), unlistedBindings });
  }
  terminal.json({ migrated });
  return ExitCode.ok;
}

async function runMigration(
  deps: Access,
  migration: AnyPlan,
  terminal: Terminal,
  { despiteSends = false, live }: Options,
): Promise<number> {
  try {
    return await terminal.withProgress('Moving', (update) => {
      // Moving messages to the holding queue fills the first half of the progress bar, and moving them back the second.
      const out = (done: number, total: number): void => update(Math.floor(done / 2), total);
      const back = (done: number, total: number): void => update(Math.floor((total + done) / 2), total);
      const options = { despiteSends, onProgress: { out, back } };
      if (!('target' in migration)) return new Migration(deps, migration, options).run();
      return live
        ? migrateLive(deps, deps.control, migration, options)
        : new LiveMigration(deps, migration, options).run();
    });
  } catch (cause) {
    const { name } = migration.queue;
    const state =
      `The migration is unfinished. The messages are in ${quote(name)} and ${quote(migrationNames(name).held)}. ` +
      `${live ? 'The apps put them back and go on. ' : ''}Run the same command again to finish it.`;
    return rethrowWithState(cause, state);
  }
}

function rethrowWithState(cause: unknown, state: string): never {
  const code = cause instanceof RabbitError ? cause.code : 'REFUSED';
  throw new RabbitError(code, `${errorMessage(cause)}\n${state}`);
}

function printPlan(planned: readonly MigrationPlan[], terminal: Terminal): void {
  for (const { queue, isResumed, messages, differences, unlistedBindings } of planned) {
    const action = `${isResumed ? 'Finish migrating' : 'Migrate'} ${describeObject(queue)}`;
    terminal.note(styled('bold', action), `, which has ${pluralize(messages, 'message')}:`);
    for (const difference of differences) terminal.note(`  ${describeDifference(difference)}`);
    for (const binding of unlistedBindings)
      terminal.note(`  keeps the ${describeObject(binding)}, which the file does not list`);
  }
}
