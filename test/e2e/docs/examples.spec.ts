import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { Configuration } from '../../../src/config/configuration.js';
import { compile } from '../../support/compile.js';
import { scratchFolder } from '../../support/processes.js';

const root = join(import.meta.dirname, '../../..');
const docs = readdirSync(join(root, 'docs'), { recursive: true, encoding: 'utf8' });
const pages = ['README.md', 'CONTRIBUTING.md', 'sample-app/README.md', ...docs.map((name) => `docs/${name}`)]
  .filter((name) => name.endsWith('.md'))
  .map((name) => ({ name, text: readFileSync(join(root, name), 'utf8') }));

const FENCED = /^```(\w*)\n(.*?)^```$/gms;

const blocks = (language: string) =>
  pages.flatMap(({ name, text }) =>
    [...text.matchAll(FENCED)]
      .filter((match) => match[1] === language)
      .map((match) => ({
        place: `${name}:${text.slice(0, match.index).split('\n').length}`,
        code: match[2],
      })),
  );

/** Returns the anchors that GitHub generates for a page's headings. */
const anchorsOf = (text: string) =>
  [...text.replace(FENCED, '').matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

describe("the manual's examples", () => {
  it.each(blocks('yaml'))('loads the configuration at $place', async ({ code }) => {
    const file = join(await scratchFolder(), 'rabbit.yaml');
    await writeFile(file, code);
    expect(() => Configuration.load({ file }, { connectionOptional: true, env: {} })).not.toThrow();
  });

  it('type-checks each one that has imports', () => {
    // The tutorial's files import each other, and its own test builds them as one project.
    const whole = blocks('ts').filter(
      ({ place, code }) => /^import /m.test(code) && !place.startsWith('docs/tutorial.md'),
    );
    expect(whole.length).toBeGreaterThan(20);
    const files = whole.map(({ place, code }) => [`${place.replace(/\W/g, '-')}.ts`, code]);
    expect(compile(Object.fromEntries(files))).toEqual([]);
  }, 180_000);
});

describe("the manual's links", () => {
  it.each(pages)('are not broken in $name', ({ name, text }) => {
    const links = [...text.replace(FENCED, '').matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g)];
    const broken = links.filter(([, path, anchor]) => {
      const target = join(root, path ? join(dirname(name), path) : name);
      return !existsSync(target) || (anchor && !anchorsOf(readFileSync(target, 'utf8')).includes(anchor));
    });
    expect(broken.map(([link]) => link)).toEqual([]);
  });

  it('reach every page from the README', () => {
    const topLevel = docs.filter((name) => /^[^/]+\.md$/.test(name));
    expect(topLevel.filter((name) => !pages[0].text.includes(`(docs/${name}`))).toEqual([]);
  });
});
