import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { repositoryRoot } from './processes.js';

/** Returns the text of a page of the manual from this heading to the next one. */
export function manualSection(page: string, heading: string) {
  const sections = readFileSync(join(repositoryRoot, 'docs', page), 'utf8').split(/^##+ /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`));
  if (!section) throw new Error(`docs/${page} has no section "${heading}"`);
  return section;
}
