import { queueOfPartition } from '../../src/topology/partition-names.js';
import type { App } from './app.js';
import { hasDeadLetterExchange, type NamedQueue } from './config.js';
import type { Deployment } from './deployment.js';
import type { Entry } from './ledger.js';
import type { Behaviour } from './program.js';

const FAILURES: readonly (Behaviour | undefined)[] = ['throw', 'timeout', 'hang'];

/** Returns the final outcome of a message, or undefined if it has none yet. */
export function outcomeOf(entry: Entry, queue: NamedQueue, { broker }: Deployment): string | undefined {
  if (entry.handled) return 'handled';
  if (entry.found) return entry.found.as;
  if (queue.autoDelete && entry.lostConsumers) return 'dropped by autoDelete';
  if (queue.type === 'stream' && isGivenUp(entry, queue)) return 'dropped by parkIn: false';
  const discards = broker.discards.filter(
    (each) => each.id === entry.id && queueOfPartition(each.queue) === queue.name,
  );
  const option = discards.map(({ reason }) => optionThatDrops(reason, entry, queue)).find(Boolean);
  return option && `dropped by ${option}`;
}

/**
 * Returns the queue option that allowed the broker to drop a message. A queue with a dead-letter exchange may drop
 * none.
 */
function optionThatDrops(reason: string, entry: Entry, queue: NamedQueue) {
  if (hasDeadLetterExchange(queue)) return undefined;
  if (reason === 'expired' && queue.messageTtl !== undefined) return 'messageTtl';
  if (reason === 'maxlen' && queue.maxLength !== undefined) return 'maxLength';
  if (reason === 'rejected' && isGivenUp(entry, queue)) return 'parkIn: false';
  if (reason === 'delivery_limit' && (queue.deadLetter === 'off' || queue.noParking)) return 'deliveryLimit';
  return undefined;
}

/**
 * No loss: each confirmed message is handled, parked, dead-lettered or queued, unless a queue option allowed
 * dropping it.
 */
export function lostMessages(deployment: Deployment): string[] {
  return deployment.queues.flatMap((queue) =>
    unfinished(queue, deployment).map((entry) => `${describe(entry)} is nowhere to be found`),
  );
}

/** Progress: each message that can be handled is handled. Otherwise health is down and reports the real cause. */
export function progressViolations(deployment: Deployment): string[] {
  const { queues, apps, ledger } = deployment;
  const isStuck = (app: App, queue: NamedQueue) => blockersOf(app, queue, ledger.of(queue.name)).length > 0;

  const falseAlarms = apps
    .filter((app) => app.health().status === 'down')
    .filter((app) => !queues.some((queue) => isStuck(app, queue) && saysWhy(app, queue)))
    .map((app) => `health is down with no cause, or gives none: ${app.health().message}`);

  const waiting = queues.flatMap((queue) => {
    const isExcused = (entry: Entry) =>
      neverEnds(entry, queue) ||
      followsEndlessRequeue(entry, queue, ledger.of(queue.name)) ||
      apps.some((app) => waitsInOutage(entry, app, queue, ledger.of(queue.name))) ||
      apps.some((app) => saysWhy(app, queue) && isHeldUp(entry, app, queue, ledger.of(queue.name)));
    const health = apps.map((app) => app.health().message ?? 'health is up').join(', and ');
    return unfinished(queue, deployment)
      .filter((entry) => !isExcused(entry))
      .map((entry) => `${describe(entry)} is not handled, and ${health}`);
  });

  const givenUp = queues
    .flatMap(({ name }) => ledger.of(name))
    .filter((entry) => entry.found && !entry.handled && !hasFailed(entry))
    .filter(({ found }) => found!.reason !== 'expired' && found!.reason !== 'maxlen')
    .map((entry) => `${describe(entry)} never failed, but is ${entry.found!.as} (${entry.found!.reason})`);

  return [...falseAlarms, ...waiting, ...givenUp];
}

/**
 * Order: in a partitioned queue, no message starts before the earlier ones with its key have been handled. A message
 * that is delayed, given up, dropped or replayed has no place in that order.
 */
export function orderViolations({ queues, ledger, broker }: Deployment): string[] {
  const hasPlace = ({ id, confirmed, step, reported, found, replayed }: Entry) =>
    confirmed &&
    !step.delay &&
    !reported &&
    !replayed &&
    (!found || found.as === 'still queued') &&
    !broker.discards.some((each) => each.id === id);
  return queues
    .filter(({ partitions }) => partitions)
    .flatMap(({ name, maxLength }) => {
      // A full queue can refuse a message unseen during a cut, and accept it later when it is sent again.
      const isBefore = (a: Entry, b: Entry) =>
        (maxLength ? a.times.confirmed! : a.times.published) < b.times.published;
      const entries = ledger.of(name).filter(hasPlace);
      const started = entries.filter(({ times }) => times.started);
      return started.flatMap((later) => {
        const earlier = entries.filter((each) => each.key === later.key && isBefore(each, later));
        if (earlier.some(({ runs }) => runs.length > 1)) ledger.exercised.add('order behind a retry');
        return earlier
          .filter(({ times }) => (times.handled ?? Infinity) > later.times.started!)
          .map((skipped) => `${describe(later)} started before ${describe(skipped)} was handled`);
      });
    });
}

function unfinished(queue: NamedQueue, deployment: Deployment) {
  const entries = deployment.ledger.of(queue.name);
  return entries.filter((entry) => entry.confirmed && !outcomeOf(entry, queue, deployment));
}

function isGivenUp(entry: Entry, { noParking }: NamedQueue) {
  return noParking && entry.reported && hasFailed(entry);
}

function hasFailed({ runs }: Entry) {
  return runs.some((run) => FAILURES.includes(run) || run === 'reject' || run === 'park');
}

/**
 * Whether a message can never finish: its handler always requeues it, or it always fails and the circuit breaker
 * treats that as an outage.
 */
function neverEnds({ step, runs }: Entry, { breaker }: NamedQueue) {
  if (runs.length <= (step.first?.length ?? 0)) return false;
  return step.always === 'requeue' || (FAILURES.includes(step.always) && !!breaker && !breaker.maxProbes);
}

/** Whether a message waits behind one with the same order key that its handler always requeues. */
function followsEndlessRequeue({ key }: Entry, queue: NamedQueue, entries: readonly Entry[]) {
  const isAhead = (other: Entry) =>
    other.key === key && other.step.always === 'requeue' && neverEnds(other, queue);
  return key !== undefined && entries.some(isAhead);
}

/** Whether a message is behind one of several keys that fail as probes in turn. The app reports that as an open breaker. */
function waitsInOutage({ key }: Entry, app: App, queue: NamedQueue, entries: readonly Entry[]) {
  const failing = entries.filter((other) => other.step.always !== 'requeue' && neverEnds(other, queue));
  const keys = new Set(failing.map((other) => other.key));
  const { breaker = 'closed' } = app.consumer(queue.name);
  return key !== undefined && keys.size > 1 && keys.has(key) && breaker !== 'closed';
}

/** The messages that permanently occupy a concurrency slot, an order key or a place in the prefetch. */
function blockersOf(app: App, queue: NamedQueue, entries: readonly Entry[]) {
  const hung = app.hung.flat().filter((entry) => entry.queue === queue.name);
  return [...hung, ...entries.filter((entry) => neverEnds(entry, queue))];
}

function isHeldUp(entry: Entry, app: App, queue: NamedQueue, entries: readonly Entry[]) {
  const hungCalls = app.hung.filter(([first]) => first!.queue === queue.name).length;
  if (hungCalls >= queue.concurrency) return true;
  // A partition is not handed over while a message waits for the key of a handler that never ends.
  if (
    queue.partitions &&
    hungCalls > 0 &&
    app.consumer(queue.name).reason?.includes('order key of a handler')
  )
    return true;
  if (entry.key === undefined) return false;
  const keys = new Set(blockersOf(app, queue, entries).map(({ key }) => key));
  return keys.has(entry.key) || entries.filter(({ key }) => keys.has(key)).length >= queue.prefetch;
}

function saysWhy(app: App, { name }: NamedQueue) {
  const { state, reason } = app.consumer(name);
  return state === 'stalled' && reason !== undefined && (app.health().message?.includes(reason) ?? false);
}

function describe({ id, queue, runs }: Entry) {
  return `${id} in ${queue} (${runs.length === 0 ? 'never run' : `runs: ${runs.slice(0, 8).join(', ')}`})`;
}
