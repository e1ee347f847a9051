import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Broker } from '../../../tools/broker/launcher.js';
import { breachesIn, lateIn } from './audit.js';
import type { Account } from './ledger.js';
import type { ChaosResult } from './run.js';

function* linesOf(accounts: Account[]) {
  for (let from = 0; from < accounts.length; from += 10_000) {
    const lines = accounts.slice(from, from + 10_000).map((account) => `${JSON.stringify(account)}\n`);
    yield lines.join('');
  }
}

/** Saves the data for debugging a failed run: the ledger, the affected message ids, the faults and all logs. */
export async function keepEvidence(folder: string, result: ChaosResult, nodes: readonly Broker[]) {
  const { ledger, held, landings, members } = result;
  const files = [
    ['ledger.jsonl', linesOf(ledger.accounts())],
    ['ids.json', JSON.stringify({ ...breachesIn(ledger, held), late: lateIn(ledger) })],
    ['faults.json', JSON.stringify(landings, null, 2)],
    ...nodes.map((node) => [`${node.node.name}.log`, node.output()] as const),
    ...members.map(({ name, output }) => [`${name}.log`, output] as const),
  ] as const;
  for (const [name, content] of files) await writeFile(join(folder, name), content);
}
