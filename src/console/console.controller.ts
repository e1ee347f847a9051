import type { IncomingMessage, ServerResponse } from 'node:http';
import {
  Controller,
  Get,
  Inject,
  NotFoundException,
  Post,
  Req,
  Res,
  type Type,
  UseGuards,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import { quote } from '../message/message.js';
import type { RabbitConsoleOptions } from './console-options.js';
import { ConsoleServer } from './http/console-server.js';

/** Express extends Node's request and response. Fastify wraps them, and has them as `raw`. */
interface PlatformRequest extends IncomingMessage {
  readonly raw?: IncomingMessage;
  readonly params: Readonly<Record<string, string | undefined>>;
  readonly body?: unknown;
  readonly ip?: string;
  readonly user?: unknown;
}

interface PlatformResponse extends ServerResponse {
  readonly raw?: ServerResponse;
  hijack?(): void;
}

const USER_KEYS = ['email', 'username', 'name', 'id', 'sub'];

export function createConsoleController({
  path = 'rabbit',
  guards,
  actor = nameOfUser,
}: RabbitConsoleOptions): Type {
  @Controller({ path, version: VERSION_NEUTRAL })
  @UseGuards(...guards)
  class RabbitConsoleController {
    constructor(@Inject(ConsoleServer) private readonly server: ConsoleServer) {}

    @Get()
    read(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.handle(request, response);
    }

    @Post()
    write(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.handle(request, response);
    }

    private handle(request: PlatformRequest, response: PlatformResponse): Promise<void> {
      if (request.params['*']) throw new NotFoundException();
      if (response.hijack) {
        // Fastify keeps the headers that guards and plugins have set until it sends the reply itself.
        for (const [name, value] of Object.entries(response.getHeaders()))
          if (value !== undefined) response.raw!.setHeader(name, value);
        response.hijack();
      }
      return this.server.handle({
        request: request.raw ?? request,
        response: response.raw ?? response,
        parsedBody: request.body,
        actor: () => {
          const name = actor(request);
          return `${name ? quote(String(name)) : 'An unnamed user'} at ${request.ip}`;
        },
      });
    }
  }
  return RabbitConsoleController;
}

/** Fastify treats a trailing slash as another route. Only a wildcard matches it, which Express writes differently. */
export function addFastifyWildcard(controller: Type): void {
  const prototype = controller.prototype as object;
  for (const [method, Route] of Object.entries({ read: Get, write: Post }))
    Route(['', '*'])(prototype, method, Object.getOwnPropertyDescriptor(prototype, method)!);
}

function nameOfUser(request: unknown): string | undefined {
  const { user } = request as PlatformRequest;
  const values = [user, ...USER_KEYS.map((key) => (user as Record<string, unknown> | undefined)?.[key])];
  return values.find((value) => typeof value === 'string' || typeof value === 'number')?.toString();
}
