import { randomBytes } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { recordDeclarations } from '../../tools/broker/declarations.js';
import { brokerUrl } from './broker-url.js';

const declarations = await recordDeclarations(brokerUrl);
let current: string | undefined;
let isAnyNameAllowed = false;

/**
 * Gives the test its own name prefix. When the test ends, its queues and exchanges are deleted, and it fails if it
 * declared one without that prefix.
 */
export function openNamespace() {
  const id = (current = `test-${randomBytes(5).toString('hex')}`);
  isAnyNameAllowed = false;
  onTestFinished(async () => {
    current = undefined;
    const foreign = await declarations.deleteMarked(id);
    if (foreign.length > 0 && !isAnyNameAllowed) {
      throw new Error(`The test declared names that did not come from unique(): ${foreign.join(', ')}`);
    }
  });
}

/** Lets the running test declare names that are not from `unique()`. It needs a vhost or a broker of its own. */
export function allowAnyName() {
  isAnyNameAllowed = true;
}

/** The prefix of the running test's queue and exchange names. It is also the module's `prefix` option. */
export function testPrefix() {
  if (!current) throw new Error('Call unique() and testPrefix() inside a test.');
  return current;
}

/** The running test's own name for a queue or an exchange. The same label gives the same name. */
export function unique(label: string) {
  return label.includes(testPrefix()) ? label : `${testPrefix()}.${label}`;
}

/** The names that this process has declared during the running test, the module's own included. */
export function declared() {
  return { queues: [...declarations.queues], exchanges: [...declarations.exchanges] };
}
