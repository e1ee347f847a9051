import type { IncomingMessage } from 'node:http';
import type { z } from 'zod';
import { RabbitError } from '../../util/errors.js';

/** A refused request, with the HTTP status to answer with. */
export class RequestError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** `parsed` is what a body parser of the app has left, if one has read the request already. */
export async function readRequestBody(
  request: IncomingMessage,
  parsed: unknown,
  maxBytes: number,
): Promise<string> {
  if (request.readableEnded)
    return typeof parsed === 'string' || Buffer.isBuffer(parsed)
      ? parsed.toString()
      : JSON.stringify(parsed ?? null);
  const tooLarge = new RequestError(413, 'The request is larger than limits.messageBytes allows.');
  if (Number(request.headers['content-length']) > maxBytes) throw tooLarge;
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of request as AsyncIterable<Buffer>) {
    if ((size += chunk.length) > maxBytes) throw tooLarge;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

export function parseInput<Input>(schema: z.ZodType<Input>, json: string): Input {
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch {
    throw new RequestError(400, 'The input is not JSON.');
  }
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const problems = result.error.issues
    .slice(0, 5)
    .map(({ path, message }) => [...path.map(String), message].join(': '));
  throw new RequestError(400, `The input is not valid. ${problems.join('; ')}.`);
}

export function statusOf(error: unknown): number {
  if (error instanceof RequestError) return error.status;
  if (!(error instanceof RabbitError)) return 500;
  if (error.code === 'INVALID_CONFIG' || error.code === 'INVALID_MESSAGE') return 400;
  return error.code === 'REFUSED' ? 409 : 503;
}
