// Compares the built package's types with the reports in test/e2e/package/api. With `--update`, rewrites the reports.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Extractor, ExtractorConfig, ExtractorLogLevel } from '@microsoft/api-extractor';
import { temporaryFolder } from './cleanup-on-exit.js';

interface Manifest {
  readonly exports: Record<string, string | { readonly import: { readonly types: string } }>;
}

const root = join(import.meta.dirname, '..');
const packageJsonFullPath = join(root, 'package.json');
const update = process.argv.includes('--update');
const silent = { default: { logLevel: ExtractorLogLevel.None } };

function matchesReport(name: string, types: string, scratch: string): boolean {
  const config = ExtractorConfig.prepare({
    configObjectFullPath: undefined,
    packageJsonFullPath,
    configObject: {
      projectFolder: root,
      mainEntryPointFilePath: join(root, types),
      newlineKind: 'lf',
      compiler: {
        overrideTsconfig: {
          compilerOptions: { module: 'nodenext', types: ['node'], skipLibCheck: true },
          files: [types],
        },
      },
      apiReport: {
        enabled: true,
        reportFileName: name,
        reportFolder: join(root, 'test/e2e/package/api'),
        reportTempFolder: scratch,
        // An unexported type is still part of the public API if an exported one refers to it.
        includeForgottenExports: true,
      },
      messages: { extractorMessageReporting: silent, tsdocMessageReporting: silent },
    },
  });
  return Extractor.invoke(config, { localBuild: update, printApiReportDiff: true }).succeeded;
}

const { exports } = JSON.parse(await readFile(packageJsonFullPath, 'utf8')) as Manifest;
const scratch = await temporaryFolder('api');
for (const [path, entry] of Object.entries(exports)) {
  if (typeof entry === 'string' || matchesReport(path.slice(2) || 'index', entry.import.types, scratch.path))
    continue;
  console.error('The public API has changed. If no program can break by it, run `npm run api -- --update`.');
  process.exitCode = 1;
}
await scratch.remove();
