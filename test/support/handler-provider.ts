import { Injectable } from '@nestjs/common';
import { type RabbitContext, Subscribe } from 'nestjs-warren';

/** A provider whose method `Handlers.handle` subscribes to the queue. */
export function handlerOf(
  queue: string,
  run: (payload: any, ctx: RabbitContext) => unknown,
  options: { connection?: string } = {},
) {
  @Injectable()
  class Handlers {
    @Subscribe(queue, options)
    handle(payload: unknown, ctx: RabbitContext) {
      return run(payload, ctx);
    }
  }
  return Handlers;
}
