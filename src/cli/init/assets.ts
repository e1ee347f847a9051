import { posix } from 'node:path';
import { quote } from '../../message/message.js';
import { RabbitError } from '../../util/errors.js';
import { DEFAULT_FILE } from '../config-files.js';
import type { Asset, NestCliFile } from '../nest-project.js';
import { appendToJsonArray } from './json-edit.js';

const ASSET = { include: DEFAULT_FILE, watchAssets: true };

interface AssetChange {
  readonly sourceRoot: string;
  /** The new text of `nest-cli.json`. It is unchanged if the file was already an asset. */
  readonly text: string;
}

/** Adds `rabbit.yaml` to the watched assets of the default app, or of the monorepo's project `name`. */
export function addAsset({ path, text, settings }: NestCliFile, name: string | undefined): AssetChange {
  const projects = new Map(Object.entries(settings.projects ?? {}));
  const sharedAssets = settings.compilerOptions?.assets ?? [];
  const addTo = (json: string, keys: string[], assets: readonly Asset[]): string =>
    assets.some(copiesConfigFile)
      ? json
      : appendToJsonArray(json, [...keys, 'compilerOptions', 'assets'], [ASSET]);

  if (name === undefined) {
    const { sourceRoot } = settings;
    let changed = addTo(text, [], sharedAssets);
    // `nest build <name>` builds the same app with the project's own assets, if it has any.
    for (const [key, project] of projects) {
      const assets = project.sourceRoot === sourceRoot && project.compilerOptions?.assets;
      if (assets) changed = addTo(changed, ['projects', key], assets);
    }
    return { sourceRoot, text: changed };
  }

  const project = projects.get(name);
  if (!project) {
    const known = [...projects.keys()].map(quote).join(', ');
    const advice = known ? `Choose one of ${known}` : 'Leave out --project';
    throw new RabbitError('INVALID_CONFIG', `${path} has no project ${quote(name)}. ${advice}.`);
  }
  const { sourceRoot = settings.sourceRoot, compilerOptions } = project;
  if (compilerOptions?.assets)
    return { sourceRoot, text: addTo(text, ['projects', name], compilerOptions.assets) };
  if (sharedAssets.some(copiesConfigFile)) return { sourceRoot, text };
  // A project's list replaces the shared one, so the new list starts with the assets that the project inherited.
  const keys = ['projects', name, 'compilerOptions', 'assets'];
  return { sourceRoot, text: appendToJsonArray(text, keys, [...sharedAssets, ASSET]) };
}

/** Whether the asset names the file, and copies it next to the compiled module. */
function copiesConfigFile(asset: Asset): boolean {
  const { include, outDir } = typeof asset === 'string' ? { include: asset, outDir: undefined } : asset;
  return typeof include === 'string' && posix.normalize(include) === DEFAULT_FILE && !outDir;
}
