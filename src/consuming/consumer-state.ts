import type { QueuePlan } from '../topology/plan.js';
import type { ConsumerDependencies } from './consumer-dependencies.js';
import { Republisher } from './settlement/republisher.js';
import { PoisonMessageDetector } from './delivery/poison-message-detector.js';
import { FailedProbes } from './flow/failed-breaker-probes.js';
import { FlowControl } from './flow/flow-control.js';
import { OverdueHandlers } from './flow/overdue-handlers.js';
import { InPlaceRetries } from './settlement/in-place-retries.js';
import { Settler } from './settlement/settler.js';
import { HandlerRouter } from './handlers/handler-router.js';
import { StreamOffsetTracker } from './delivery/stream-offset-tracker.js';
import { InFlightMessages } from './in-flight-messages.js';

/** The state of one queue's consumer that survives reconnects and new subscriptions. */
export class ConsumerState {
  readonly inFlight = new InFlightMessages();
  readonly router: HandlerRouter;
  readonly flow: FlowControl;
  readonly overdue: OverdueHandlers;
  readonly failedProbes: FailedProbes;
  readonly inPlaceRetries: InPlaceRetries;
  readonly republisher: Republisher;
  readonly settler: Settler;
  readonly poisonDetector: PoisonMessageDetector;
  readonly streamOffsets: StreamOffsetTracker | undefined;

  /** `onChange` is called after anything that could make the consumer stall or end a stall. */
  constructor(
    readonly queue: QueuePlan,
    deps: ConsumerDependencies,
    readonly onChange: () => void,
  ) {
    const { clock } = deps.transport;
    this.router = new HandlerRouter(queue);
    this.overdue = new OverdueHandlers(queue, deps, onChange);
    this.failedProbes = new FailedProbes(deps, onChange);
    this.inPlaceRetries = new InPlaceRetries(clock);
    this.republisher = new Republisher(queue, deps, onChange);
    this.streamOffsets = queue.type === 'stream' ? new StreamOffsetTracker(queue.consume.offset) : undefined;
    this.flow = new FlowControl(queue.consume, clock, (open) =>
      deps.report({ type: open ? 'breaker.opened' : 'breaker.closed', queue: queue.key }),
    );
    const onRequeue = (): void => this.poisonDetector.noteOwnRequeue();
    this.settler = new Settler(deps, this.republisher, this.flow.breaker, this.streamOffsets, onRequeue);
    this.poisonDetector = new PoisonMessageDetector(deps, this.settler, this.flow.locks, this.overdue);
  }
}
