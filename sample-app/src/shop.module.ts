import { randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { type MiddlewareConsumer, Module, type NestModule, ValidationPipe } from '@nestjs/common';
import { APP_FILTER, APP_PIPE } from '@nestjs/core';
import { RabbitClient, RabbitExceptionFilter } from 'nestjs-warren';
import { OutboxModule } from 'nestjs-warren/outbox';
import { SagaModule } from 'nestjs-warren/sagas';
import { Pool } from 'pg';
import { CouponHandlers } from './coupon.handlers.js';
import { DatabaseModule } from './database.module.js';
import { Inventory } from './orders/inventory.js';
import { OrderController } from './orders/order.controller.js';
import { OrderSaga } from './orders/order.saga.js';
import { Refunds } from './orders/refunds.js';
import { ShopController } from './shop.controller.js';
import { ShopStore } from './shop.store.js';

@Module({
  imports: [
    DatabaseModule,
    OutboxModule.forRootAsync({
      imports: [DatabaseModule],
      inject: [Pool],
      useFactory: (pool: Pool) => ({ pool }),
    }),
    SagaModule.forRoot(),
  ],
  controllers: [OrderController, ShopController],
  providers: [
    OrderSaga,
    Inventory,
    Refunds,
    ShopStore,
    CouponHandlers,
    { provide: APP_PIPE, useClass: ValidationPipe },
    { provide: APP_FILTER, useClass: RabbitExceptionFilter },
  ],
  exports: [Refunds],
})
export class ShopModule implements NestModule {
  constructor(private readonly rabbit: RabbitClient) {}

  configure(consumer: MiddlewareConsumer): void {
    const withRequestId = ({ headers }: IncomingMessage, _response: unknown, next: () => void): void =>
      this.rabbit.withHeaders({ 'x-request-id': headers['x-request-id'] ?? randomUUID() }, next);
    consumer.apply(withRequestId).forRoutes(OrderController, ShopController);
  }
}
