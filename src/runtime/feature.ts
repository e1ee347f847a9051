import type { FeatureStatus } from './events.js';
import type { Listener } from './middleware.js';

/** An optional part of the package, such as the outbox. It plugs in by adding itself to `Runtime.features`. */
export interface Feature {
  /** True for the feature that sends the configuration's `schedules`. Start-up fails if they have none. */
  readonly sendsSchedules?: boolean;
  /** Runs after the `onModuleInit` hooks of the app's modules, such as migrations. A rejection fails start-up. */
  prepare?(): Promise<void>;
  /** Starts the feature's background work, once the consumers have started. */
  start?(): void;
  /** Runs after the handlers have drained, while publishing still works. It must end when `deadline` aborts. */
  stop?(deadline: AbortSignal): Promise<void>;
  /** The keys that the feature adds to `RabbitMonitor.status()`. */
  status?(): FeatureStatus;
  /** Receives every event of the connection, including those that features pass to `Runtime.report`. */
  readonly onEvent?: Listener;
}
