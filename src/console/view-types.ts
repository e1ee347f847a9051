// What the console's screens show. Times are in milliseconds since the epoch.

export interface Overview {
  readonly at: number;
  readonly broker: { readonly isUp: boolean; readonly detail: string };
  readonly problems: readonly Problem[];
  readonly queues: readonly QueueSummary[];
  /** The sum over all parking queues, which queues may share. */
  readonly parked?: number;
  readonly instances: readonly string[];
  /** Whether pausing reaches every instance, and not only the one that serves the console. */
  readonly hasControl: boolean;
  readonly outbox?: { readonly backlog: number; readonly oldestAge: number };
}

export interface Problem {
  readonly level: 'critical' | 'warning';
  readonly title: string;
  readonly advice: string;
  readonly queue?: string;
  readonly action?: 'failures' | 'resume' | 'topology';
}

export interface QueueSummary {
  readonly key: string;
  readonly name: string;
  readonly type: string;
  /** The counts are missing if the broker cannot tell them. */
  readonly ready?: number;
  readonly parked?: number;
  /** True while someone reads the parked messages, so that `parked` may be too low. */
  readonly isBeingRead: boolean;
  readonly consumers?: number;
  /** The ready messages of each partition. */
  readonly partitions?: readonly number[];
  readonly handlers: readonly string[];
  readonly instances: number;
  readonly pausedInstances: number;
  readonly canPause: boolean;
  readonly state: string;
  readonly breaker?: string;
}

export interface ControlResult {
  readonly instances: readonly { readonly name: string; readonly error?: string }[];
}

export interface FailureFilter {
  readonly queue?: string;
  readonly search?: string;
  /** `name=value` */
  readonly header?: string;
}

export interface MessageFilter extends FailureFilter {
  readonly queue: string;
  readonly group?: string;
}

export interface Failures {
  /** The largest groups. */
  readonly groups: readonly FailureGroup[];
  readonly hasMoreGroups: boolean;
  /** How many parked messages were read, and how many there are. */
  readonly read: number;
  readonly total: number;
  readonly isPartial: boolean;
  /** True while nothing can be read, because someone else reads the same messages. */
  readonly isWaiting?: boolean;
  readonly unreadable: readonly { readonly queue: string; readonly error: string }[];
}

export interface FailureGroup {
  readonly id: string;
  readonly queue: string;
  readonly reason: string;
  readonly error: string;
  readonly count: number;
  readonly firstSeen?: number;
  readonly lastSeen?: number;
}

export interface MessageAddress {
  readonly queue: string;
  /** Identifies one parked message, even if it has no `messageId` or shares one. */
  readonly ref: string;
}

export interface MessageSummary {
  readonly ref: string;
  readonly messageId?: string;
  readonly routingKey: string;
  readonly reason: string;
  readonly error?: string;
  readonly attempts?: number;
  readonly failedAt?: number;
  readonly preview: string;
}

export interface MessageList {
  readonly messages: readonly MessageSummary[];
  readonly hasMore: boolean;
}

export type Field = readonly [name: string, value: string];

export interface MessageDetail extends MessageSummary {
  readonly group: string;
  readonly exchange: string;
  readonly errorType?: string;
  /** The error, and then its causes. */
  readonly causes: readonly string[];
  readonly stack?: string;
  readonly traceId?: string;
  readonly properties: readonly Field[];
  readonly headers: readonly Field[];
  readonly body: Body;
}

export interface Body {
  /** `binary` is shown as a hex dump. `hidden` means that `redact` could not be applied. */
  readonly format: 'json' | 'text' | 'binary' | 'hidden';
  readonly text: string;
  readonly size: number;
  readonly isCut: boolean;
  readonly isRedacted: boolean;
  /** True if the text is JSON made from the decoded payload, and not the body itself. */
  readonly isDecoded: boolean;
  readonly note?: string;
}

/** The new body, as text from the editor or as the bytes of a file. */
export interface EditedBody {
  readonly text?: string;
  readonly base64?: string;
  /** As in the `Body` that was edited. */
  readonly isDecoded?: boolean;
}

export interface BulkInput extends MessageFilter {
  readonly refs?: readonly string[];
  /** The number that the user confirmed. No more messages than this are changed. */
  readonly count: number;
  /** Messages that failed later than this were not shown to the user, and are left alone. */
  readonly lastSeen?: number;
}

export interface BulkResult {
  readonly changed: number;
  readonly wasStopped: boolean;
  readonly error?: string;
}

export interface Topology {
  readonly nodes: readonly TopologyNode[];
  readonly edges: readonly TopologyEdge[];
}

export interface TopologyNode {
  readonly id: string;
  readonly kind: 'exchange' | 'queue';
  readonly name: string;
  readonly type: string;
}

export interface TopologyEdge {
  readonly kind: 'binding' | 'alternate' | 'delay' | 'dead-letter';
  readonly from: string;
  readonly to: string;
  readonly label: readonly string[];
}

export interface DriftReport {
  readonly drift: readonly { readonly kind: string; readonly name: string; readonly text: string }[];
  readonly uncompared: number;
}

export interface Trace {
  readonly steps: readonly TraceStep[];
}

export interface TraceStep {
  readonly kind: 'exchange' | 'queue';
  readonly name: string;
  readonly depth: number;
  readonly why: string;
  readonly deadLettered: boolean;
  readonly note?: string;
}

export interface ScheduleList {
  /** Missing if the console has no database. */
  readonly waiting?: readonly WaitingMessage[];
  readonly after?: string;
  readonly recurring: readonly RecurringMessage[];
}

export interface WaitingMessage {
  readonly id: string;
  readonly at: number;
  readonly exchange: string;
  readonly routingKey: string;
  readonly preview: string;
  readonly isSagaTimeout: boolean;
}

export interface RecurringMessage extends Omit<WaitingMessage, 'at' | 'isSagaTimeout'> {
  readonly cron: string;
  readonly timeZone: string;
  readonly at?: number;
}

export interface ScheduleChange {
  readonly wasWaiting: boolean;
}

export type SagaStatus = 'open' | 'idle' | 'ended';

export interface SagaFilter {
  readonly name?: string;
  readonly status: SagaStatus;
  /** How long an open saga must have had no step to count as idle, in milliseconds. */
  readonly idleFor: number;
  readonly after?: string;
}

export interface SagaList {
  readonly names: readonly string[];
  readonly name?: string;
  readonly counts?: Readonly<Record<SagaStatus, number>>;
  readonly sagas: readonly SagaSummary[];
  readonly after?: string;
}

export interface SagaSummary {
  readonly key: string;
  readonly outcome?: string;
  readonly startedAt: number;
  readonly updatedAt: number;
}

export interface SagaDetail extends SagaSummary {
  readonly state: Body;
  readonly timeouts: readonly { readonly name: string; readonly at: number }[];
  readonly history: readonly {
    readonly at: number;
    readonly title: string;
    readonly details: readonly string[];
  }[];
  /** How many of the oldest steps are no longer kept. */
  readonly omittedSteps: number;
}
