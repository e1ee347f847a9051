import { isMap, isScalar, type ParsedNode, parseDocument, type YAMLMap, type YAMLSeq } from 'yaml';

type Collection = YAMLMap.Parsed | YAMLSeq.Parsed;

/**
 * Appends `items` to the array at `path` in a JSON object, and creates the keys that are missing or null. The rest of
 * the text is kept exactly, and the new text follows its indentation and line endings.
 */
export function appendToJsonArray(text: string, path: readonly string[], items: readonly unknown[]): string {
  // JSON on one line is YAML, and the YAML parser reports positions. Replacing characters one for one keeps them valid.
  let node = parseDocument(text.replace(/[\t\r\n\uFEFF]/g, ' '), { uniqueKeys: false }).contents!;
  for (const [depth, key] of path.entries()) {
    const parent = node as YAMLMap.Parsed;
    // As in JSON.parse, the last of two equal keys counts.
    const value = parent.items.findLast((pair) => isScalar(pair.key) && pair.key.value === key)?.value;
    const missing = (): string => nest(path.slice(depth + 1), items);
    if (!value) return append(text, parent, [`${JSON.stringify(key)}: ${missing()}`]);
    if (isScalar(value)) return text.slice(0, value.range[0]) + missing() + text.slice(value.range[1]);
    node = value;
  }
  return append(text, node as Collection, items.map(inline));
}

function append(text: string, collection: Collection, entries: readonly string[]): string {
  const [first, last]: (ParsedNode | null | undefined)[] = isMap(collection)
    ? [collection.items[0]?.key, collection.items.at(-1)?.value]
    : [collection.items[0] as ParsedNode | undefined, collection.items.at(-1) as ParsedNode | undefined];
  const inside = collection.range[0] + 1;
  const insert = (at: number, added: string): string => text.slice(0, at) + added + text.slice(at);
  if (!first || !last) return insert(inside, entries.join(', '));
  const separator = `,${text.slice(inside, first.range[0]) || ' '}`;
  return insert(last.range[1], entries.map((entry) => separator + entry).join(''));
}

function nest(path: readonly string[], items: readonly unknown[]): string {
  return inline(path.reduceRight<unknown>((value, key) => ({ [key]: value }), items));
}

/** Formats a value on one line, with spaces where Prettier puts them. */
function inline(value: unknown): string {
  return JSON.stringify(value, undefined, 1)
    .replace(/(?<=\[)\n *|\n *(?=\])/g, '')
    .replace(/\n */g, ' ');
}
