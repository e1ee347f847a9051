import { Module } from '@nestjs/common';
import { OutboxModule } from 'nestjs-warren/outbox';
import { Pool } from 'pg';
import { CouponHandlers } from './coupon.handlers.js';
import { DatabaseModule } from './database.module.js';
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
  ],
  controllers: [ShopController],
  providers: [ShopStore, CouponHandlers],
})
export class ShopModule {}
