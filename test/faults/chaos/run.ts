import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { onTestFinished } from 'vitest';
import type { Broker } from '../../../tools/broker/launcher.js';
import { describeContents, type QueueContents } from '../../../tools/broker/queue-contents.js';
import { audit } from './audit.js';
import {
  CLUSTER_FAULTS,
  FAULTS,
  scheduleOf,
  type ScheduledFault,
  type Fault,
  type Target,
} from './faults.js';
import type { Ledger } from './ledger.js';
import { startAppProxies } from './app-proxies.js';
import type { AppProcess } from './app-process.js';
import { SLOW } from './messages.js';
import { KINDS, type Role } from './protocol.js';
import { Traffic } from './traffic.js';

/** A fault that hit no message in flight tested nothing, so it is injected again, up to this many times in total. */
const TRIES = 4;

export interface ChaosOptions {
  seed: number;
  messages: number;
  /** How many times each kind of fault is injected. */
  rounds?: number;
  /** The maximum number of messages per second. */
  rate?: number;
  /** See `TrafficOptions`. */
  inFlight?: number;
  faults?: Fault[];
  consumerRole?: Role;
  /** Once this is true, the run sends no more, and audits what it has sent. */
  shouldStop?: () => boolean;
  /** Receives a line for each fault, and a progress line every minute. */
  log?: (line: string) => void;
}

export interface FaultResult {
  fault: string;
  at: number;
  inFlight: number;
  /** Milliseconds from the end of the fault until all apps worked again. */
  recovery: number;
}

export interface ChaosResult {
  ledger: Ledger;
  faultResults: FaultResult[];
  apps: AppProcess[];
  /** What the broker still held when the wait for late messages ended. */
  held: QueueContents[];
  /** Violated guarantees, and cases that the run failed to exercise. */
  problems: string[];
}

/** Sends messages from two producers to two consumers, while a seeded schedule of faults hits them all. */
export async function runChaos(nodes: readonly Broker[], options: ChaosOptions): Promise<ChaosResult> {
  const { seed, messages, rounds = 1, rate = 500, inFlight, consumerRole, shouldStop, log } = options;
  const { faults = nodes.length > 1 ? CLUSTER_FAULTS : FAULTS } = options;
  const schedule = scheduleOf(seed, faults, rounds);
  const share = messages / (schedule.length + 1);
  const proxiesFrom = (...firsts: number[]) =>
    Promise.all(firsts.map((first) => startAppProxies(nodes, first)));
  const proxies = { producers: await proxiesFrom(0, 1), consumers: await proxiesFrom(2, 0) };
  const traffic = new Traffic({
    seed,
    rate,
    inFlight,
    // The manual recommends a short heartbeat for a cluster.
    heartbeat: nodes.length > 1 ? 5000 : undefined,
    producers: proxies.producers.map(({ urls }) => urls),
    consumers: proxies.consumers.map(({ urls }) => urls),
    secondType: 'classic',
    consumerRole,
  });
  const { ledger, apps } = traffic;
  const faultResults: FaultResult[] = [];
  await traffic.start();
  every(500, () => shouldStop?.() && traffic.stop());
  every(60_000, () => log?.(`${ledger.sentCount} of ${messages} sent, ${ledger.unfinished.size} under way`));

  async function sendThroughFaults() {
    for (const [index, scheduled] of schedule.entries()) {
      await traffic.reach(share * (index + 1));
      if (traffic.isStopped) return [];
      const side = scheduled.fault.side === 'consumers' ? 'consumers' : 'producers';
      const broker =
        (await scheduled.fault.nodeOf?.(nodes)) ?? nodes[Math.floor(index / faults.length) % nodes.length]!;
      const target = {
        app: traffic[side][scheduled.victim]!,
        proxies: proxies[side][scheduled.victim]!,
        broker,
        traffic,
      };
      for (let tries = 0, hit = 0; hit === 0 && tries < TRIES; tries++) {
        const faultResult = await injectFault(scheduled, target, share / 3);
        faultResults.push(faultResult);
        hit = faultResult.inFlight;
        log?.(
          `${ledger.sentCount} sent; "${faultResult.fault}" hit ${hit}, and recovery took ${faultResult.recovery} ms`,
        );
      }
    }
    await traffic.reach(messages);
    return gapsIn(ledger, faultResults, faults);
  }

  // A run that cannot go on is still audited.
  const problems = await sendThroughFaults().catch((error: unknown) => [inspect(error)]);
  const onHeld = (queues: QueueContents[]) => log?.(`waiting for ${queues.map(describeContents).join(', ')}`);
  const held = await traffic.finish(nodes[0]!, { onHeld }).catch((error: unknown): QueueContents[] => {
    problems.push(inspect(error));
    return [{ queue: 'the broker', deadLetters: 0 }];
  });
  return { ledger, faultResults, apps, held, problems: [...audit(ledger, held), ...problems] };
}

function every(interval: number, action: () => unknown) {
  const timer = setInterval(action, interval);
  onTestFinished(() => clearInterval(timer));
}

/**
 * Injects a fault just as the target app starts working on a message. Up to `meanwhile` messages are sent before
 * the fault, and as many again during it.
 */
async function injectFault(
  { fault, hold }: ScheduledFault,
  target: Target,
  meanwhile: number,
): Promise<FaultResult> {
  const { traffic, app } = target;
  const { ledger } = traffic;
  const victims = (fault.side === 'broker' ? traffic.apps : [app]).map(({ process }) => process);
  const isSlow = (id: number) => ledger.record(id).work === SLOW;
  traffic.limit = ledger.sentCount + meanwhile;
  traffic.burst(10, { work: SLOW });
  await traffic.next(
    `${app.name} to be busy`,
    (entry) =>
      entry.by === app.process && (entry.type === 'sent' || (entry.type === 'arrived' && isSlow(entry.id))),
  );

  await fault.inject(target);
  const at = Date.now();
  const inFlight = ledger.countInFlight(victims);
  traffic.limit = ledger.sentCount + meanwhile;
  if (fault.repair) await sleep(fault.hold ?? hold);
  // These publishes time out during the fault, or just as it ends.
  traffic.burst(2, { timeout: 100 });
  await fault.repair?.(target);

  const recovery = await traffic.recovery();
  return { fault: fault.name, at, inFlight: inFlight(), recovery };
}

/** Lists the faults and kinds of message that the run never exercised. Any such gap fails the run. */
function gapsIn(ledger: Ledger, faultResults: FaultResult[], faults: Fault[]) {
  const records = ledger.records();
  const missed = faults.filter(
    ({ name }) => !faultResults.some(({ fault, inFlight }) => fault === name && inFlight > 0),
  );
  const untried = KINDS.filter(
    (kind) => !records.some((record) => record.kind === kind && record.isConfirmed),
  );
  return [
    ...missed.map(({ name }) => `"${name}" was never injected with messages in flight`),
    ...untried.map((kind) => `no message that is ${kind} was confirmed`),
    ...(records.some(({ outcome }) => outcome === 'NOT_SENT') ? [] : ['no publish said NOT_SENT']),
  ];
}
