import { mkdir, readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { workspace } from '../../support/cli-workspace.js';

const NEST_CLI =
  '\uFEFF{\r\n\t"sourceRoot": "app",\r\n\t"compilerOptions": {\r\n\t\t"deleteOutDir": true\r\n\t}\r\n}';

async function nestProject(files: Record<string, string>) {
  const project = await workspace();
  await mkdir(join(project.folder, 'app'));
  for (const [name, text] of Object.entries({ 'package.json': '{}', ...files }))
    await project.write(name, text);
  return { ...project, read: (name: string) => readFile(join(project.folder, name), 'utf8') };
}

describe('warren init', () => {
  it('writes a file that the other commands find, and overwrites nothing when it runs again', async () => {
    const { warren, read, write } = await nestProject({ 'nest-cli.json': NEST_CLI });
    const added = 'true,\r\n\t\t"assets": [{ "include": "rabbit.yaml", "watchAssets": true }]';

    const { code, stdout } = await warren('init');

    expect(code).toBe(0);
    expect(stdout).toMatch(/^created app\/rabbit.yaml\nupdated nest-cli.json\n.*join\(__dirname, /s);
    expect(await read('app/rabbit.yaml')).toContain('$schema=../node_modules/nestjs-warren/schema.json');
    expect(await warren('check', '--strict')).toMatchObject({ code: 0, stdout: 'ok app/rabbit.yaml\n' });

    await write('app/rabbit.yaml', 'mine');
    await write('package.json', '{ "type": "module" }');
    expect((await warren('init', '--json')).json()).toEqual({
      file: 'app/rabbit.yaml',
      created: false,
      updated: false,
      code: expect.stringContaining('import.meta.dirname'),
    });
    expect(await read('app/rabbit.yaml')).toBe('mine');
    expect(await read('nest-cli.json')).toBe(NEST_CLI.replace('true', added));
  });

  it.each<[string, Record<string, string>]>([
    ['There is no nest-cli.json', {}],
    ['nest-cli.json is not valid JSON', { 'nest-cli.json': '{ // a comment\n}' }],
    ['invalid value at compilerOptions.assets', { 'nest-cli.json': '{"compilerOptions":{"assets":"a"}}' }],
    ['There is no folder "src"', { 'nest-cli.json': '{}' }],
    ['Move it there', { 'nest-cli.json': NEST_CLI, 'rabbit.yaml': 'queues:' }],
  ])('changes nothing, and says: %s', async (problem, files) => {
    const { warren, read, folder } = await nestProject(files);

    expect(await warren('init')).toMatchObject({ code: 2, stderr: expect.stringContaining(problem) });

    expect(await readdir(join(folder, 'app'))).toEqual([]);
    for (const [name, text] of Object.entries(files)) expect(await read(name)).toBe(text);
  });
});
