import { quote } from '../message/message.js';
import { validate } from '../message/schema-validation.js';
import { MAX_STATE_BYTES } from './read/limits.js';
import type { SagaDefinition } from './saga-definition.js';
import type { LockedSaga } from './saga-table.js';

/** Parses the stored state, migrates it if it is older, and returns the schema's output. */
export async function loadState(saga: SagaDefinition, { key, state, version }: LockedSaga): Promise<unknown> {
  if (state === undefined) return undefined;
  const stored: unknown = JSON.parse(state);
  if (version === saga.version) return check(saga, stored, `The stored state of ${describeSaga(saga, key)}`);
  const migrated = await saga.migrate!(stored, version);
  return check(
    saga,
    migrated,
    `After migrate from version ${version}, the state of ${describeSaga(saga, key)}`,
  );
}

/** Returns the state as JSON, once it is certain that the next step can load it. An ended saga may have none. */
export async function storeState(
  saga: SagaDefinition,
  { key, state, outcome }: { readonly key: string; readonly state: unknown; readonly outcome?: string },
): Promise<string | undefined> {
  const subject = `The new state of ${describeSaga(saga, key)}`;
  const json = JSON.stringify(state) as string | undefined;
  if (json === undefined) {
    if (outcome !== undefined) return undefined;
    throw new Error(`${subject} is missing. Set saga.state in the step that starts the saga.`);
  }
  if (Buffer.byteLength(json) > MAX_STATE_BYTES)
    throw new Error(
      `${subject} is larger than ${MAX_STATE_BYTES / 1024} KiB. Keep large data in your own tables.`,
    );
  await check(saga, JSON.parse(json), `${subject}, as JSON,`);
  return json;
}

export function describeSaga({ className }: SagaDefinition, key: string): string {
  return `${className} ${quote(key)}`;
}

/** The error names only the paths, because it is logged, and the schema's own messages may quote the state. */
function check(saga: SagaDefinition, state: unknown, subject: string): unknown {
  return validate(
    saga.state,
    state,
    ({ paths }) => new Error(`${subject} does not fit its schema at ${paths}.`),
  );
}
