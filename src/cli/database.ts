import { Option } from 'commander';
import type { withSchedulesAt } from '../outbox/schedules/schedules-at-url.js';
import { errorMessage, RabbitError } from '../util/errors.js';
import type { CommandContext } from './command-context.js';

export interface DatabaseOptions {
  readonly databaseUrl?: string;
  readonly schema?: string;
  readonly outboxTable?: string;
}

export function databaseOptions(
  description = "the app's PostgreSQL database (default: DATABASE_URL)",
): Option[] {
  return [
    new Option('--database-url <url>', description).env('WARREN_DATABASE_URL'),
    new Option('--schema <name>', "OutboxModule's schema (default: public)"),
    new Option('--outbox-table <name>', "OutboxModule's outboxTable (default: warren_outbox)"),
  ];
}

export async function withDatabase<T>(
  { options }: CommandContext<DatabaseOptions>,
  work: Parameters<typeof withSchedulesAt<T>>[2],
  command = 'schedules',
): Promise<T> {
  const { databaseUrl = process.env.DATABASE_URL, schema, outboxTable } = options;
  if (!databaseUrl || !/^postgres(ql)?:\/\/./i.test(databaseUrl)) {
    const message = "Give the app's database as a postgres:// URL, in --database-url or in DATABASE_URL.";
    throw new RabbitError('INVALID_CONFIG', message);
  }
  // `pg` is an optional peer dependency, which the other commands must not need.
  const database = await import('../outbox/schedules/schedules-at-url.js').catch((error: unknown) => {
    if (!/Cannot find (package|module) 'pg'/.test(errorMessage(error))) throw error;
    throw new RabbitError('INVALID_CONFIG', `warren ${command} needs the pg package. Run npm install pg.`);
  });
  return database.withSchedulesAt(databaseUrl, { schema, outboxTable }, work);
}
