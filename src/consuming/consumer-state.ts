import type { QueuePlan } from '../topology/plan.js';
import type { ConsumerParts } from './consumer-parts.js';
import { CopySender } from './copy-sender.js';
import { CrashGuard } from './crash-guard.js';
import { FailedProbes } from './flow/failed-probes.js';
import { FlowControl } from './flow/flow-control.js';
import { OverdueHandlers } from './flow/overdue-handlers.js';
import { InPlaceRetries } from './in-place-retries.js';
import { Routes } from './routes.js';
import { StreamPosition } from './stream-position.js';
import { Workload } from './workload.js';

/** What one queue's consumer keeps across its subscriptions. */
export class ConsumerState {
  readonly workload = new Workload();
  readonly routes: Routes;
  readonly flow: FlowControl;
  readonly overdue: OverdueHandlers;
  readonly probes: FailedProbes;
  readonly retries: InPlaceRetries;
  readonly copies: CopySender;
  readonly crashGuard: CrashGuard;
  readonly position: StreamPosition | undefined;

  /** `onChange` is called when something has happened that may begin or end a stall. */
  constructor(
    readonly queue: QueuePlan,
    parts: ConsumerParts,
    readonly onChange: () => void,
  ) {
    const { clock } = parts.transport;
    this.routes = new Routes(queue);
    this.overdue = new OverdueHandlers(queue, parts, onChange);
    this.probes = new FailedProbes(parts);
    this.retries = new InPlaceRetries(clock);
    this.copies = new CopySender(queue, parts);
    this.copies.onChange = onChange;
    this.crashGuard = new CrashGuard(parts);
    this.position = queue.type === 'stream' ? new StreamPosition(queue.consume.offset) : undefined;
    this.flow = new FlowControl(queue.consume, clock, (open) =>
      parts.report({ type: open ? 'breaker.opened' : 'breaker.closed', queue: queue.key }),
    );
  }
}
