// The calls between the console's pages and its server.
import type {
  BulkInput,
  BulkResult,
  ControlResult,
  DriftReport,
  EditedBody,
  FailureFilter,
  Failures,
  MessageAddress,
  MessageDetail,
  MessageFilter,
  MessageList,
  Overview,
  SagaDetail,
  SagaFilter,
  SagaList,
  ScheduleChange,
  ScheduleList,
  Topology,
  Trace,
} from './view-types.js';

export type * from './view-types.js';

/** Every call, with its input, its result, and what it reports while it runs. */
export interface Calls {
  overview: Call<object, Overview>;
  failures: Call<FailureFilter & { readonly readAll?: boolean }, Failures, Failures>;
  messages: Call<MessageFilter & { readonly limit: number }, MessageList, Progress>;
  message: Call<MessageAddress, MessageDetail | null, Progress>;
  download: Call<MessageAddress, { readonly base64: string }, Progress>;
  topology: Call<object, Topology>;
  drift: Call<object, DriftReport, Progress>;
  trace: Call<{ readonly exchange: string; readonly key: string; readonly headers?: string }, Trace>;
  schedules: Call<{ readonly prefix?: string; readonly after?: string }, ScheduleList>;
  sagas: Call<SagaFilter, SagaList>;
  saga: Call<{ readonly name: string; readonly key: string }, SagaDetail | null>;
  replay: Call<BulkInput, BulkResult, Progress>;
  discard: Call<BulkInput, BulkResult, Progress>;
  edit: Call<MessageAddress & EditedBody, { readonly messageId: string }, Progress>;
  pause: Call<{ readonly queue: string }, ControlResult>;
  resume: Call<{ readonly queue: string }, ControlResult>;
  cancelSchedule: Call<{ readonly id: string }, ScheduleChange>;
  /** Without `at`, the message is sent now. */
  moveSchedule: Call<{ readonly id: string; readonly at?: number }, ScheduleChange>;
  stop: Call<{ readonly job: string }, { readonly isKnown: boolean }>;
}

interface Call<Input, Result, Update = never> {
  readonly input: Input;
  readonly result: Result;
  readonly update: Update;
}

export type CallName = keyof Calls;

/** A response is a series of these, one on each line. It ends with a result or an error. */
export interface ResponseLine {
  /** The id that `stop` takes. */
  readonly job?: string;
  readonly update?: unknown;
  readonly result?: unknown;
  readonly error?: string;
}

/** What the server writes into the page. */
export interface PageSettings {
  readonly readOnly: boolean;
  readonly isCli: boolean;
  readonly redacts: boolean;
  readonly hasSchedules: boolean;
  readonly hasSagas: boolean;
}

export interface Progress {
  readonly done: number;
  readonly total: number;
  /** How many messages have been replayed or discarded so far. */
  readonly changed?: number;
  /** True while someone else reads the same parked messages. */
  readonly isWaiting?: boolean;
}
