import type { CallName, Calls, PageSettings, ResponseLine } from '../api-types.js';
import { WRITE_CONTENT_TYPE, WRITES } from '../protocol.js';

export const settings = JSON.parse(document.body.dataset.settings!) as PageSettings;

export interface CallOptions<Name extends CallName> {
  readonly signal?: AbortSignal;
  readonly onUpdate?: (update: Calls[Name]['update']) => void;
  readonly onJob?: (job: string) => void;
}

const UNREACHABLE =
  'The server of the console cannot be reached. Check that it runs, and that you are signed in.';

/** Calls the URL of the page itself, so it works under any prefix, and a token in the query is passed on. */
export async function call<Name extends CallName>(
  name: Name,
  input: Calls[Name]['input'],
  { signal, onUpdate, onJob }: CallOptions<Name> = {},
): Promise<Calls[Name]['result']> {
  const query = new URLSearchParams(location.search);
  query.set('call', name);
  const body = JSON.stringify(input);
  if (!WRITES.has(name)) query.set('input', body);
  const write = WRITES.has(name) && { method: 'POST', body, headers: { 'content-type': WRITE_CONTENT_TYPE } };
  const response = await fetch(`?${query}`, { signal, ...write }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (!response.headers.get('content-type')?.includes('ndjson')) throw new Error(describeStatus(response));
  for await (const line of readLines(response.body!)) {
    if (line.error !== undefined) throw new Error(line.error);
    if (line.result !== undefined) return line.result as Calls[Name]['result'];
    if (line.job !== undefined) onJob?.(line.job);
    if (line.update !== undefined) onUpdate?.(line.update as Calls[Name]['update']);
  }
  throw new Error('The connection to the server was lost before the work ended.');
}

function describeStatus({ status, redirected }: Response): string {
  return status === 401 || status === 403 || redirected
    ? 'The server refused this request. Sign in again, or ask for access.'
    : `The server answered with HTTP status ${status}.`;
}

/** Ends early if the connection is lost. */
async function* readLines(body: ReadableStream<Uint8Array>): AsyncGenerator<ResponseLine> {
  const reader = body.getReader();
  const decoder = new TextDecoder();
  for (let unfinished = ''; ;) {
    const chunk = await reader.read().catch(() => undefined);
    if (!chunk || chunk.done) return;
    const lines = decoder.decode(chunk.value, { stream: true }).split('\n');
    lines[0] = unfinished + lines[0]!;
    unfinished = lines.pop()!;
    for (const line of lines) yield JSON.parse(line) as ResponseLine;
  }
}
