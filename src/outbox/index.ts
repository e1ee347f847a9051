export {
  fromDrizzle,
  fromKnex,
  fromKysely,
  fromMikroOrm,
  fromPrisma,
  fromSequelize,
} from '../postgres/adapters.js';
export type { SqlTransaction } from '../postgres/transactions.js';
export { Inbox } from './inbox.js';
export type { OutboxModuleOptions, OutboxSqlOptions, OutboxTableNames } from './outbox-options.js';
export { Outbox } from './outbox.js';
export { OutboxModule } from './outbox.module.js';
export type { OutboxPublishOptions, ScheduleFilter, ScheduleTime } from './schedules/schedule-input.js';
export type { ScheduledMessage } from './schedules/schedules.js';
export { outboxSql } from './table-definitions.js';
