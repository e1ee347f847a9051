import { createHash } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { gzipSync } from 'node:zlib';
import { RabbitError } from '../../util/errors.js';
import type { PageSettings } from '../api-types.js';
import { builtPages } from '../built-pages.js';

const ICON =
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-4 -4 32 32"><rect x="-4" y="-4" width="32" height="32" rx="8" fill="#4f48e0"/>' +
  '<path d="M3 20v-7a9 9 0 0 1 18 0v7zM9 20v-6a3 3 0 0 1 6 0v6" fill="none" stroke="#fff" stroke-width="2"/></svg>';

interface Asset {
  readonly type: string;
  readonly text: string;
  readonly hash: string;
  gzipped?: Buffer;
}

/** Serves the page and its files. They share one URL and differ in the query, so no prefix has to be known. */
export class Page {
  private readonly assets: ReadonlyMap<string, Asset>;

  constructor() {
    if (!builtPages)
      throw new RabbitError(
        'INVALID_CONFIG',
        "The console's pages are not built. Run npm run build in nestjs-warren.",
      );
    this.assets = new Map([
      ['script', toAsset('text/javascript', builtPages.script)],
      ['styles', toAsset('text/css', builtPages.styles)],
      ['icon', toAsset('image/svg+xml', ICON)],
    ]);
  }

  /** The page's own query is passed on to its files, for a guard that reads a token from it. */
  sendHtml(response: ServerResponse, query: URLSearchParams, settings: PageSettings): void {
    const urlOf = (asset: string): string =>
      escapeAttribute(
        `?${new URLSearchParams([...query, ['asset', asset], ['v', this.assets.get(asset)!.hash]]).toString()}`,
      );
    response.setHeader('content-type', 'text/html; charset=utf-8').end(`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="robots" content="noindex">
<title>Warren</title>
<link rel="icon" href="${urlOf('icon')}">
<link rel="stylesheet" href="${urlOf('styles')}">
<script defer src="${urlOf('script')}"></script>
</head>
<body data-settings="${escapeAttribute(JSON.stringify(settings))}">
<noscript>The console needs JavaScript.</noscript>
<div id="app"></div>
</body>
</html>
`);
  }

  sendAsset({ headers }: IncomingMessage, response: ServerResponse, query: URLSearchParams): void {
    const asset = this.assets.get(query.get('asset')!);
    if (!asset) return void response.writeHead(404).end();
    // During a deployment, another version's page may ask for this file. That answer must not be kept.
    if (query.get('v') === asset.hash)
      response.setHeader('cache-control', 'private, max-age=31536000, immutable');
    response.setHeader('content-type', `${asset.type}; charset=utf-8`).setHeader('vary', 'accept-encoding');
    if (!headers['accept-encoding']?.includes('gzip')) return void response.end(asset.text);
    response.setHeader('content-encoding', 'gzip').end((asset.gzipped ??= gzipSync(asset.text)));
  }
}

function toAsset(type: string, text: string): Asset {
  return { type, text, hash: createHash('sha256').update(text).digest('hex').slice(0, 12) };
}

function escapeAttribute(text: string): string {
  return text.replace(/[&"<>]/g, (character) => `&#${character.charCodeAt(0)};`);
}
