import { expect, it } from 'vitest';
import { PartitionAudit } from './partition-audit.js';

function audit(...lines: string[]) {
  const result = new PartitionAudit();
  for (const line of lines) result.read(line);
  return result;
}

it('finds a message that starts while an earlier one of its key waits for a retry', () => {
  expect(audit('start a k 0', 'fail a k 0', 'start b k 1').skippedAhead).toHaveLength(1);
});

it('finds two handlers for one key, but not one that was killed', () => {
  const both = ['step SIGTERM', 'start a k 0', 'start b k 0', 'done b k 0'];

  expect(audit(...both).overlaps).toEqual({});
  expect(audit(...both, 'done a k 0')).toMatchObject({
    handled: 1,
    overlaps: { SIGTERM: 1 },
    repeats: { SIGTERM: 1 },
  });
});
