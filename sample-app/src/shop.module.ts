import { Module, ValidationPipe } from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { CouponHandlers } from './coupon.handlers.js';
import { ShopController } from './shop.controller.js';
import { ShopStore } from './shop.store.js';

@Module({
  controllers: [ShopController],
  providers: [
    ShopStore,
    CouponHandlers,
    // One pipe checks both: a bad HTTP body gets a 400, and a bad message is parked.
    { provide: APP_PIPE, useValue: new ValidationPipe({ whitelist: true }) },
  ],
})
export class ShopModule {}
