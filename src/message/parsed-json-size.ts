/** For each JSON punctuation mark, the memory that V8 needs for the object, array, property or element that it marks. */
const COST_OF_MARK = { ',': 16, ':': 48, '{': 56, '[': 48 };

const MARKS = [...Buffer.from(Object.keys(COST_OF_MARK).join(''))];
const COST_OF_BYTE = new Uint8Array(256);
for (const [mark, cost] of Object.entries(COST_OF_MARK)) COST_OF_BYTE[mark.charCodeAt(0)] = cost;

/** Node searches a block for a byte much faster than a loop reads it, so blocks of plain text are skipped. */
const BLOCK_BYTES = 2048;

/** Estimates the memory of parsed JSON. A long string takes about its own size, but `[{},{},...]` over twenty times it. */
export function parsedJsonSize(source: Buffer): number {
  let size = 2 * source.length;
  for (let start = 0; start < source.length; start += BLOCK_BYTES) {
    const block = source.subarray(start, start + BLOCK_BYTES);
    if (!MARKS.some((mark) => block.includes(mark))) continue;
    for (let at = 0; at < block.length; at++) size += COST_OF_BYTE[block[at]!]!;
  }
  return size;
}
