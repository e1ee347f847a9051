import type { IncomingMessage, ServerResponse } from 'node:http';

const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
].join('; ');

export function setSecurityHeaders(response: ServerResponse): void {
  // The app's CORS settings are for its own API, and must not let another site read the console.
  for (const name of response.getHeaderNames())
    if (name.startsWith('access-control-')) response.removeHeader(name);
  response
    .setHeader('content-security-policy', CONTENT_SECURITY_POLICY)
    .setHeader('cross-origin-resource-policy', 'same-origin')
    .setHeader('referrer-policy', 'same-origin')
    .setHeader('x-content-type-options', 'nosniff')
    // `no-transform` keeps compression middleware from holding back the progress lines.
    .setHeader('cache-control', 'no-store, no-transform');
}

/**
 * Browsers send `Sec-Fetch-Site` to HTTPS and loopback addresses, and `Origin` with every write. A page can forge
 * neither, but it can set `X-Forwarded-Host` where the app's CORS settings allow that, so only `Host` is compared.
 */
export function isFromAnotherOrigin({ headers }: IncomingMessage): boolean {
  const { origin, host = headers[':authority'], 'sec-fetch-site': site } = headers;
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  return origin !== undefined && !(URL.canParse(origin) && new URL(origin).host === host);
}
