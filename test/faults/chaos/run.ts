import { setTimeout as sleep } from 'node:timers/promises';
import type { Broker } from '../../../tools/broker/launcher.js';
import { startProxy } from '../../support/index.js';
import { audit } from './audit.js';
import { FAULTS, scheduleOf, type Blow, type Fault, type Target } from './faults.js';
import type { Ledger } from './ledger.js';
import { SLOW } from './orders.js';
import { KINDS, type Role } from './protocol.js';
import { Traffic } from './traffic.js';

/** Each kind of fault strikes once in this many messages. */
const ROUND = 10_000;
/** Messages a second, at most. */
const RATE = 500;
/** A fault that finds nothing in flight strikes again, up to this often in all. */
const TRIES = 4;

export interface ChaosOptions {
  seed: number;
  messages: number;
  faults?: Fault[];
  consumerRole?: Role;
  patience?: number;
}

export interface Landing {
  fault: string;
  inFlight: number;
  /** Milliseconds from the end of the fault. */
  recovery: number;
}

export interface ChaosResult {
  ledger: Ledger;
  landings: Landing[];
  /** Broken promises, and reasons why the run proves too little. */
  problems: string[];
}

/** Sends messages from two producers to two consumers, while a seeded schedule of faults hits them all. */
export async function runChaos(broker: Broker, options: ChaosOptions): Promise<ChaosResult> {
  const { seed, messages, faults = FAULTS, consumerRole, patience } = options;
  const schedule = scheduleOf(seed, faults, Math.ceil(messages / ROUND));
  const share = messages / (schedule.length + 1);
  const twoLinks = () => Promise.all([startProxy(broker.url), startProxy(broker.url)]);
  const links = { producers: await twoLinks(), consumers: await twoLinks() };
  const traffic = new Traffic({
    seed,
    rate: RATE,
    producers: links.producers.map(({ url }) => [url]),
    consumers: links.consumers.map(({ url }) => [url]),
    secondType: 'classic',
    consumerRole,
  });
  await traffic.start();

  const landings: Landing[] = [];
  for (const [index, blow] of schedule.entries()) {
    const side = blow.fault.side === 'consumers' ? 'consumers' : 'producers';
    const target = { member: traffic[side][blow.victim]!, link: links[side][blow.victim]!, broker, traffic };
    await traffic.reach(share * (index + 1));
    for (let tries = 0, inFlight = 0; inFlight === 0 && tries < TRIES; tries++) {
      landings.push(await deal(blow, target, share / 3));
      ({ inFlight } = landings.at(-1)!);
    }
  }
  await traffic.finish(messages, broker, patience);

  const { ledger } = traffic;
  return { ledger, landings, problems: [...audit(ledger), ...gapsIn(ledger, landings, faults)] };
}

/** Strikes just as the victim starts on a message. While the fault lasts, up to `meanwhile` more are sent. */
async function deal({ fault, hold }: Blow, target: Target, meanwhile: number): Promise<Landing> {
  const { traffic, member } = target;
  const { ledger } = traffic;
  const victims = (fault.side === 'broker' ? traffic.members : [member]).map(({ process }) => process);
  const isSlow = (id: number) => ledger.account(id).sent?.order.work === SLOW;
  await fault.prepare?.(target);
  traffic.burst(10, { work: SLOW });
  await traffic.next(
    `${member.name} to be busy`,
    (entry) =>
      entry.by === member.process &&
      (entry.type === 'sent' || (entry.type === 'arrived' && isSlow(entry.id))),
  );

  await fault.strike(target);
  const struckAt = Date.now();
  traffic.limit = ledger.sentCount + meanwhile;
  if (fault.mend) await sleep(hold);
  // These give up while the fault lasts, or just as it ends.
  traffic.burst(2, { timeout: 100 });
  await fault.mend?.(target);

  const recovery = await traffic.recovery();
  return { fault: fault.name, inFlight: ledger.inFlight(victims, struckAt), recovery };
}

/** A run that kept every promise because nothing put it to the test has not passed. */
function gapsIn(ledger: Ledger, landings: Landing[], faults: Fault[]) {
  const accounts = ledger.accounts();
  const missed = faults.filter(
    ({ name }) => !landings.some(({ fault, inFlight }) => fault === name && inFlight > 0),
  );
  const untried = KINDS.filter(
    (kind) =>
      !accounts.some(({ sent, settled }) => sent.order.kind === kind && settled?.outcome === 'confirmed'),
  );
  return [
    ...missed.map(({ name }) => `"${name}" never landed with messages in flight`),
    ...untried.map((kind) => `no message that is ${kind} was confirmed`),
    ...(accounts.some(({ settled }) => settled?.outcome === 'NOT_SENT') ? [] : ['no publish said NOT_SENT']),
  ];
}
