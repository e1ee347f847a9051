export type { SqlTransaction } from '../postgres/transactions.js';
export { Inbox } from './inbox.js';
export type { OutboxModuleOptions, OutboxTableNames } from './outbox-options.js';
export { Outbox } from './outbox.js';
export { OutboxModule } from './outbox.module.js';
export { outboxSql } from './table-definitions.js';
