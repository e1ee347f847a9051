import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Broker } from '../../../tools/broker/launcher.js';
import { violationsIn, lateIn } from './audit.js';
import type { MessageRecord } from './ledger.js';
import type { ChaosResult } from './run.js';

function* linesOf(records: MessageRecord[]) {
  for (let from = 0; from < records.length; from += 10_000) {
    const lines = records.slice(from, from + 10_000).map((record) => `${JSON.stringify(record)}\n`);
    yield lines.join('');
  }
}

/** Saves the data for debugging a failed run: the ledger, the affected message ids, the faults and all logs. */
export async function saveFailedRun(folder: string, result: ChaosResult, nodes: readonly Broker[]) {
  const { ledger, held, faultResults, apps } = result;
  const files = [
    ['ledger.jsonl', linesOf(ledger.records())],
    ['ids.json', JSON.stringify({ ...violationsIn(ledger, held), late: lateIn(ledger) })],
    ['faults.json', JSON.stringify(faultResults, null, 2)],
    ...nodes.map((node) => [`${node.node.name}.log`, node.output()] as const),
    ...apps.map(({ name, output }) => [`${name}.log`, output] as const),
  ] as const;
  for (const [name, content] of files) await writeFile(join(folder, name), content);
}
