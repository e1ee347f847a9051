import type { Admin } from '../../admin/admin.js';
import type { ControlClient } from '../../control/control-client.js';
import type { Schedules } from '../../outbox/schedules/schedules.js';
import type { SqlTransaction } from '../../postgres/transactions.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { Sagas } from '../../sagas/read/sagas.js';
import type { Plan } from '../../topology/plan.js';
import type { Transport } from '../../transport/transport.js';
import { RabbitError } from '../../util/errors.js';

/** Returns what the console may show of a payload. It gets a copy, which it may change. */
export type Redact = (payload: unknown) => unknown;

/** What the console shows and acts on: an app's connection, or that of `warren ui`. */
export interface ConsoleSource {
  readonly plan: () => Plan;
  readonly transport: Transport;
  readonly admin: Admin;
  readonly control: ControlClient;
  /** The app that serves the console. `warren ui` has none. */
  readonly app?: Pick<Runtime, 'status' | 'consumers' | 'features'>;
  readonly database?: { readonly schedules: Schedules; readonly pool: SqlTransaction };
  readonly sagas?: Sagas;
  readonly redact?: Redact;
  readonly redactHeaders?: (headers: Record<string, unknown>) => unknown;
}

export interface CallContext<Update = never> {
  readonly source: ConsoleSource;
  /** Aborts when the user stops the call, when the page disconnects, and when the app shuts down. */
  readonly signal: AbortSignal;
  readonly update: (update: Update) => void;
  /** Makes a shutdown wait for work that goes on after the answer. */
  readonly track: (work: Promise<unknown>) => void;
}

/** Why the broker cannot be used now, or undefined if it can. */
export function findOutage({ transport }: ConsoleSource): string | undefined {
  const down = transport.status().find(({ state }) => state !== 'up' && state !== 'blocked');
  return down && (down.reason ?? `The connection is ${down.state}`).replace(/\.?$/, '.');
}

/** Without this check, a call would wait for the broker until its timeout. */
export function requireBroker(source: ConsoleSource): void {
  const outage = findOutage(source);
  if (outage) throw new RabbitError('CONNECTION_FAILED', `RabbitMQ cannot be reached. ${outage}`);
}
