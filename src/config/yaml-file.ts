import {
  type Alias,
  type Document,
  isAlias,
  isMap,
  isScalar,
  isSeq,
  type Node,
  visit,
  type YAMLMap,
} from 'yaml';
import { flagBuildPlaceholder } from './spring/maven-placeholders.js';
import type { Problems } from './problems.js';
import { MAX_EXPANDED_TEXT } from './text-file.js';
import {
  entriesOf,
  list,
  MAX_DEPTH,
  MAX_VALUES,
  type Location,
  type Position,
  scalar,
  section,
  type ConfigNode,
} from './config-node.js';
import { type ParsedYaml, parseYaml, TOO_DEEP } from './yaml-syntax.js';

const TOO_MANY = `more than ${MAX_VALUES} values, counting each use of an alias; split the file`;

/** Parses YAML into one node per document, expanding aliases and merge keys. Undefined if the file is invalid. */
export function yamlDocuments(file: string, text: string, problems: Problems): ConfigNode[] | undefined {
  const parsed = parseYaml(file, text, problems);
  return parsed && new AliasExpander(parsed, problems).run();
}

class AliasExpander {
  private readonly targets = new Map<Alias, Node | undefined>();
  private values = 0;
  private characters = 0;
  private overLimit = false;

  constructor(
    private readonly yaml: ParsedYaml,
    private readonly problems: Problems,
  ) {}

  run(): ConfigNode[] | undefined {
    const trees = this.yaml.documents.map((document) => {
      this.findTargets(document);
      return this.expand(document.contents, { path: [] }, 0);
    });
    return this.overLimit ? undefined : trees;
  }

  /** Resolves all YAML aliases in one pass, because the parser's `Alias.resolve` rescans the document for each. */
  private findTargets(document: Document): void {
    const anchors = new Map<string, Node>();
    visit(document, {
      Node: (_key, node) => {
        if (isAlias(node)) this.targets.set(node, anchors.get(node.source));
        else if (node.anchor) anchors.set(node.anchor, node);
      },
    });
  }

  private expand(written: unknown, { path, keyAt }: Location, depth: number): ConfigNode {
    const node = isAlias(written) ? this.targets.get(written) : written;
    const hasText = isScalar(node) && (node.source !== '' || node.type !== 'PLAIN');
    const at = hasText || isAlias(written) ? this.positionOf(written) : (keyAt ?? this.positionOf(written));
    const location = { path, at, keyAt };
    if (!this.withinLimits(location, depth, isScalar(node) ? node.source : '')) return scalar(location, null);

    if (isMap(node)) return this.expandMap(node, location, depth);
    if (isSeq(node)) {
      const items = node.items.map((item, index) => this.expand(item, { path: [...path, index] }, depth + 1));
      return list(location, items);
    }
    if (isScalar(node)) {
      const text = node.type === 'PLAIN' ? node.source : undefined;
      return flagBuildPlaceholder({ ...scalar(location, node.value), text }, text);
    }
    if (!isAlias(written)) return scalar(location, null);
    this.problems.add(location, '"*" starts an alias, but no such anchor is defined; quote it if it is text');
    return { ...scalar(location, null), rejected: true };
  }

  private expandMap(map: YAMLMap, location: Location, depth: number): ConfigNode {
    const own = new Map<string, ConfigNode>();
    const merged = new Map<string, ConfigNode>();
    for (const pair of map.items) {
      const key = isAlias(pair.key) ? this.targets.get(pair.key) : pair.key;
      const keyAt = this.positionOf(pair.key) ?? location.at;
      if (!this.withinLimits(location, depth, isScalar(key) ? key.source : '', 0)) break;
      if (!isScalar(key)) {
        this.problems.add({ path: location.path, at: keyAt }, 'a key must be text; put it in quotes');
      } else if (key.source === '<<' && key.type === 'PLAIN') {
        const bases = isSeq(pair.value) ? pair.value.items : [pair.value];
        for (const base of bases) this.mergeInto(merged, this.expand(base, location, depth + 1));
      } else {
        const name = key.source ?? '';
        const path = [...location.path, name];
        const first = own.get(name)?.keyAt;
        if (first)
          this.problems.add({ path, at: keyAt }, `duplicate of the key on line ${first.line}; remove one`);
        const value = this.expand(pair.value, { path, keyAt }, depth + 1);
        if (!first) own.set(name, value);
      }
    }
    return section(location, [...merged, ...own]);
  }

  private mergeInto(merged: Map<string, ConfigNode>, base: ConfigNode): void {
    if (base.kind !== 'section' && !this.overLimit) {
      this.problems.addAt(base, [], '"<<" merges only sections; give it the alias of one');
    }
    for (const [key, value] of entriesOf(base)) if (!merged.has(key)) merged.set(key, value);
  }

  /** Counts a value against the size limits. They apply after expansion, since aliases can blow up a small file. */
  private withinLimits({ at }: Location, depth: number, text = '', values = 1): boolean {
    if (this.overLimit) return false;
    this.values += values;
    this.characters += text.length;
    const excess =
      (depth > MAX_DEPTH && `${TOO_DEEP}, and do not use an alias inside its own anchor`) ||
      (this.values > MAX_VALUES && TOO_MANY) ||
      (this.characters > MAX_EXPANDED_TEXT && 'aliases expand to more than 8 MiB of text; use fewer');
    if (!excess) return true;
    this.overLimit = true;
    this.problems.addInFile(at, excess);
    return false;
  }

  private positionOf(node: unknown): Position | undefined {
    const offset = (node as Node | null | undefined)?.range?.[0];
    return offset === undefined ? undefined : this.yaml.positionOf(offset);
  }
}
