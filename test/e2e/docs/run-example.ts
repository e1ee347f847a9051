import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { compileFunction } from 'node:vm';
import * as common from '@nestjs/common';
import * as nestTesting from '@nestjs/testing';
import * as warren from 'nestjs-warren';
import * as outbox from 'nestjs-warren/outbox';
import * as sagas from 'nestjs-warren/sagas';
import * as testing from 'nestjs-warren/testing';
import * as pg from 'pg';
import ts from 'typescript';
import * as zod from 'zod';
import { repositoryRoot } from '../../support/processes.js';

/** Returns a function that lists a page's code blocks in one language. */
export function blocksOf(page: string) {
  const text = readFileSync(join(repositoryRoot, page), 'utf8');
  return (language: string) =>
    [...text.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, 'gms'))].map(([, code]) => code);
}

/** Runs an example, and returns its exports. `more` adds or replaces packages that it imports. */
export function run(code: string, more: object = {}) {
  const packages: Record<string, unknown> = {
    '@nestjs/common': common,
    '@nestjs/testing': nestTesting,
    'nestjs-warren': warren,
    'nestjs-warren/outbox': outbox,
    'nestjs-warren/sagas': sagas,
    'nestjs-warren/testing': testing,
    pg,
    zod,
    ...more,
  };
  const compilerOptions = {
    module: ts.ModuleKind.CommonJS,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
  };
  const exports: any = {};
  const { outputText } = ts.transpileModule(code, { compilerOptions });
  compileFunction(outputText, ['exports', 'require'])(exports, (name: string) => packages[name]);
  return exports;
}
