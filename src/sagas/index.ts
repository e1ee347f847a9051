export { sagaSql } from './read/definitions.js';
export type { SagaFilter, SagaStatus } from './read/saga-filter.js';
export {
  type SagaCounts,
  type SagaDetails,
  type SagaHistoryEntry,
  Sagas,
  type SagaSummary,
} from './read/sagas.js';
export type { SagaContext } from './saga-context.js';
export { AfterEnd, On, OnTimeout, RabbitSaga, StartedBy } from './saga.decorators.js';
export { SagaModule } from './saga.module.js';
export type { SagaModuleOptions, SagaOptions, SagaTransaction } from './saga-options.js';
