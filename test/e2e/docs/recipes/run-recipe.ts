import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { format } from 'node:util';
import { compileFunction } from 'node:vm';
import * as common from '@nestjs/common';
import * as warren from 'nestjs-warren';
import * as rxjs from 'rxjs';
import ts from 'typescript';
import { expect, it, onTestFinished, vi } from 'vitest';
import { parse } from 'yaml';
import { brokerUrl, observe, startApp, unique } from '../../../support/index.js';
import { repositoryRoot, scratchFolder } from '../../../support/processes.js';

const PACKAGES = { '@nestjs/common': common, 'nestjs-warren': warren, rxjs };

/** Implementations of the functions that a recipe only declares. */
type Given = Record<string, (...args: any[]) => unknown>;

/** One section of a page of recipes. */
export class Recipe {
  constructor(readonly text: string) {}

  static at(page: string, heading: string) {
    const text = sectionsOf(page).get(heading);
    if (!text) throw new Error(`docs/recipes/${page}.md has no recipe "${heading}"`);
    return new Recipe(text);
  }

  block(language: string) {
    const blocks = [...this.text.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, 'gms'))];
    expect(blocks, `${language} blocks`).toHaveLength(1);
    return blocks[0][1];
  }

  /** Writes the recipe's YAML to a file, and returns its path. */
  async file() {
    const file = join(await scratchFolder(), 'rabbit.yaml');
    await writeFile(file, this.block('yaml'));
    return file;
  }

  /** Runs the recipe's code, and returns the class that it exports and the lines that it prints. */
  load(given: Record<string, unknown> = {}) {
    const { outputText } = ts.transpileModule(this.block('ts'), {
      compilerOptions: {
        module: ts.ModuleKind.CommonJS,
        target: ts.ScriptTarget.ES2023,
        experimentalDecorators: true,
        emitDecoratorMetadata: true,
      },
    });
    const printed: string[] = [];
    const scope = {
      exports: {},
      require: (name: keyof typeof PACKAGES) => PACKAGES[name],
      console: { log: (...parts: unknown[]) => printed.push(format(...parts)) },
      ...given,
    };
    compileFunction(outputText, Object.keys(scope))(...Object.values(scope));
    return { provider: Object.values(scope.exports)[0] as common.Type, printed };
  }

  /** Starts one instance of the recipe's app, under the test's own names. `service` is its provider. */
  async start(given?: Given, url = brokerUrl) {
    const { provider, printed } = this.load(given);
    const { exchanges, queues } = parse(this.block('yaml'));
    const { app, rabbit, close } = await startApp({
      file: await this.file(),
      config: { connection: { url }, exchanges: keysOnly(exchanges), queues: keysOnly(queues) },
      providers: [provider],
    });
    return { service: app.get(provider), printed, app, rabbit, close };
  }
}

/** Returns a function that defines the test of one recipe on this page. Also adds a test that every recipe has one. */
export function recipesOf(page: string) {
  const tested = new Set<string>();
  it('leaves no recipe of the page untested', () => {
    expect([...tested]).toEqual([...sectionsOf(page).keys()]);
  });
  return (heading: string, claim: string, test: (recipe: Recipe) => Promise<void>, timeout?: number) => {
    tested.add(heading);
    it(`${heading}: ${claim}`, () => test(Recipe.at(page, heading)), timeout);
  };
}

/** Sets a variable that a recipe's YAML reads, until the test ends. */
export function setVariable(name: string, value: string) {
  vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}

/** Removes and returns the payloads that are ready in a queue now. */
export async function payloadsIn(key: string) {
  const broker = await observe();
  return (await broker.takeMany(unique(key), await broker.count(unique(key)))).map(({ json }) => json);
}

function sectionsOf(page: string) {
  const sections = readFileSync(join(repositoryRoot, `docs/recipes/${page}.md`), 'utf8').split(/^## /m);
  return new Map(sections.slice(1).map((text) => [text.slice(0, text.indexOf('\n')), text]));
}

function keysOnly(entries: object = {}) {
  return Object.fromEntries(Object.keys(entries).map((key) => [key, {}]));
}
