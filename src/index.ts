export type { DeadLetter } from './admin/dead-letters/dead-letter.js';
export type { DeadLetterSelection } from './admin/dead-letters/selection.js';
export type {
  Coverage,
  DeadLetters,
  DeadLetterTriage,
  EditResult,
  FailureGroup,
  FailureGroups,
  MessageEdit,
  OverviewOptions,
  PageOptions,
  ParkedMessage,
  ParkedMessageDetail,
  ParkedPage,
  QueueOverview,
  ReadOptions,
  RunOptions,
  RunResult,
  TriageOptions,
  TriageProgress,
} from './admin/dead-letters/triage.js';
export type { AsyncApiInfo } from './admin/asyncapi.js';
export type {
  ExchangeConfig,
  ExpiringPassword,
  PasswordFunction,
  QueueConfig,
  RabbitConfig,
  ScheduleConfig,
  TopologyConfig,
} from './config/rabbit-config.js';
export type { ConsumeMiddleware, HandlerOptions, SubscribeOptions } from './consuming/handlers/handler.js';
export { RabbitContext } from './consuming/handlers/rabbit-context.js';
export type { Codec } from './message/codecs.js';
export type { PartitionKey } from './message/partition-key.js';
export { defineMessage, defineRpc, type MessageContract, type RpcContract } from './message/contract.js';
export type { DeclaredRpcError, RpcErrorMethods, RpcErrorSchemas } from './message/rpc-errors.js';
export type { Duration } from './util/duration.js';
export {
  type BatchResult,
  PermanentError,
  RabbitError,
  type RabbitErrorCode,
  RpcError,
} from './util/errors.js';
export type { MessageProperties, OutgoingMessage } from './message/message.js';
export type { ExchangeKey, QueueKey, RabbitExchanges, RabbitQueues } from './message/typed-keys.js';
export { RpcHandler, Subscribe } from './nest/handler.decorators.js';
export { getRabbitToken, InjectRabbit } from './nest/inject-rabbit.decorator.js';
export { RabbitAdmin } from './nest/rabbit-admin.js';
export { RabbitClient } from './nest/rabbit-client.js';
export { RabbitConsumers, type RabbitSubscription } from './nest/rabbit-consumers.js';
export { RabbitExceptionFilter } from './nest/rabbit-exception.filter.js';
export { RabbitHealthIndicator } from './nest/rabbit-health.indicator.js';
export type {
  RabbitFeatureOptions,
  RabbitModuleAsyncOptions,
  RabbitModuleOptions,
  RabbitOptionsFactory,
} from './nest/rabbit-module-options.js';
export { RabbitMonitor } from './nest/rabbit-monitor.js';
export { RabbitModule } from './nest/rabbit.module.js';
export type {
  BatchMessage,
  PublishMiddleware,
  PublishOptions,
  PublishResult,
} from './publishing/publish-options.js';
export type { RabbitTransaction } from './publishing/transaction.js';
export type { RequestOptions } from './rpc/requester.js';
export type { RabbitEvent, RabbitStatus } from './runtime/events.js';
export type { RabbitTransport } from './runtime/transport-override.js';
export type { QueueCounts } from './transport/transport.js';
