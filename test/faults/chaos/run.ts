import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { onTestFinished } from 'vitest';
import type { Broker } from '../../../tools/broker/launcher.js';
import { describeContents, type QueueContents } from '../../../tools/broker/queue-contents.js';
import { audit } from './audit.js';
import { CLUSTER_FAULTS, FAULTS, scheduleOf, type Blow, type Fault, type Target } from './faults.js';
import type { Ledger } from './ledger.js';
import { startLink } from './app-proxies.js';
import type { Member } from './app-process.js';
import { SLOW } from './orders.js';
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

export interface Landing {
  fault: string;
  at: number;
  inFlight: number;
  /** Milliseconds from the end of the fault until all apps worked again. */
  recovery: number;
}

export interface ChaosResult {
  ledger: Ledger;
  landings: Landing[];
  members: Member[];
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
  const linksFrom = (...firsts: number[]) => Promise.all(firsts.map((first) => startLink(nodes, first)));
  const links = { producers: await linksFrom(0, 1), consumers: await linksFrom(2, 0) };
  const traffic = new Traffic({
    seed,
    rate,
    inFlight,
    // The manual recommends a short heartbeat for a cluster.
    heartbeat: nodes.length > 1 ? 5000 : undefined,
    producers: links.producers.map(({ urls }) => urls),
    consumers: links.consumers.map(({ urls }) => urls),
    secondType: 'classic',
    consumerRole,
  });
  const { ledger, members } = traffic;
  const landings: Landing[] = [];
  await traffic.start();
  every(500, () => shouldStop?.() && traffic.stop());
  every(60_000, () => log?.(`${ledger.sentCount} of ${messages} sent, ${ledger.underWay.size} under way`));

  async function sendThroughFaults() {
    for (const [index, blow] of schedule.entries()) {
      await traffic.reach(share * (index + 1));
      if (traffic.isStopped) return [];
      const side = blow.fault.side === 'consumers' ? 'consumers' : 'producers';
      const broker =
        (await blow.fault.nodeOf?.(nodes)) ?? nodes[Math.floor(index / faults.length) % nodes.length]!;
      const target = {
        member: traffic[side][blow.victim]!,
        link: links[side][blow.victim]!,
        broker,
        traffic,
      };
      for (let tries = 0, hit = 0; hit === 0 && tries < TRIES; tries++) {
        const landing = await deal(blow, target, share / 3);
        landings.push(landing);
        hit = landing.inFlight;
        log?.(
          `${ledger.sentCount} sent; "${landing.fault}" hit ${hit}, and recovery took ${landing.recovery} ms`,
        );
      }
    }
    await traffic.reach(messages);
    return gapsIn(ledger, landings, faults);
  }

  // A run that cannot go on is still audited.
  const problems = await sendThroughFaults().catch((error: unknown) => [inspect(error)]);
  const onHeld = (queues: QueueContents[]) => log?.(`waiting for ${queues.map(describeContents).join(', ')}`);
  const held = await traffic.finish(nodes[0]!, { onHeld }).catch((error: unknown): QueueContents[] => {
    problems.push(inspect(error));
    return [{ queue: 'the broker', deadLetters: 0 }];
  });
  return { ledger, landings, members, held, problems: [...audit(ledger, held), ...problems] };
}

function every(interval: number, action: () => unknown) {
  const timer = setInterval(action, interval);
  onTestFinished(() => clearInterval(timer));
}

/**
 * Injects a fault just as the target app starts working on a message. Up to `meanwhile` messages are sent before
 * the fault, and as many again during it.
 */
async function deal({ fault, hold }: Blow, target: Target, meanwhile: number): Promise<Landing> {
  const { traffic, member } = target;
  const { ledger } = traffic;
  const victims = (fault.side === 'broker' ? traffic.members : [member]).map(({ process }) => process);
  const isSlow = (id: number) => ledger.account(id).work === SLOW;
  traffic.limit = ledger.sentCount + meanwhile;
  traffic.burst(10, { work: SLOW });
  await traffic.next(
    `${member.name} to be busy`,
    (entry) =>
      entry.by === member.process &&
      (entry.type === 'sent' || (entry.type === 'arrived' && isSlow(entry.id))),
  );

  await fault.strike(target);
  const at = Date.now();
  const inFlight = ledger.countInFlight(victims);
  traffic.limit = ledger.sentCount + meanwhile;
  if (fault.mend) await sleep(fault.hold ?? hold);
  // These publishes time out during the fault, or just as it ends.
  traffic.burst(2, { timeout: 100 });
  await fault.mend?.(target);

  const recovery = await traffic.recovery();
  return { fault: fault.name, at, inFlight: inFlight(), recovery };
}

/** Lists the faults and kinds of message that the run never exercised. Any such gap fails the run. */
function gapsIn(ledger: Ledger, landings: Landing[], faults: Fault[]) {
  const accounts = ledger.accounts();
  const missed = faults.filter(
    ({ name }) => !landings.some(({ fault, inFlight }) => fault === name && inFlight > 0),
  );
  const untried = KINDS.filter(
    (kind) => !accounts.some((account) => account.kind === kind && account.isConfirmed),
  );
  return [
    ...missed.map(({ name }) => `"${name}" was never injected with messages in flight`),
    ...untried.map((kind) => `no message that is ${kind} was confirmed`),
    ...(accounts.some(({ outcome }) => outcome === 'NOT_SENT') ? [] : ['no publish said NOT_SENT']),
  ];
}
