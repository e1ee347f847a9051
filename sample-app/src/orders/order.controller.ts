import { randomUUID } from 'node:crypto';
import {
  Body,
  Controller,
  Get,
  HttpCode,
  NotFoundException,
  Param,
  ParseUUIDPipe,
  Post,
} from '@nestjs/common';
import { IsInt, IsOptional, IsUUID, Matches, Max, Min } from 'class-validator';
import { RabbitClient } from 'nestjs-warren';
import { Sagas } from 'nestjs-warren/sagas';
import { CouponRef } from '../shop.contracts.js';
import { Inventory, type Product } from './inventory.js';
import { type Order, OrderPaid, OrderPlaced } from './order.contracts.js';
import { Refunds } from './refunds.js';

const PRODUCT_ID = /^\w{1,64}$/;

class ProductRef {
  @Matches(PRODUCT_ID)
  productId!: string;
}

class NewOrder extends CouponRef {
  /** A client may choose the id, so that it can safely send the request again. */
  @IsOptional()
  @IsUUID()
  id?: string;

  @IsOptional()
  @Matches(PRODUCT_ID)
  productId?: string;

  @IsOptional()
  @IsInt()
  @Min(1)
  @Max(1000)
  quantity?: number;
}

export interface OrderStatus extends Order {
  /** `unpaid`, or the saga's outcome. */
  state: string;
  refunded: boolean;
  steps: string[];
}

/** These routes only publish and read. `OrderSaga` decides what happens. */
@Controller()
export class OrderController {
  constructor(
    private readonly rabbit: RabbitClient,
    private readonly sagas: Sagas,
    private readonly inventory: Inventory,
    private readonly refunds: Refunds,
  ) {}

  @Post('orders')
  @HttpCode(202)
  async place(@Body() { id, couponId, productId, quantity }: NewOrder): Promise<Order> {
    const order = {
      id: id?.toLowerCase() ?? randomUUID(),
      couponId,
      productId: productId ?? 'mug',
      quantity: quantity ?? 1,
    };
    await this.rabbit.publish(OrderPlaced, order);
    return order;
  }

  /** Like a payment provider's webhook, this can come at any time, and twice. The `messageId` marks a repeat. */
  @Post('orders/:id/pay')
  @HttpCode(202)
  async pay(@Param('id', ParseUUIDPipe) id: string): Promise<{ orderId: string }> {
    const orderId = id.toLowerCase();
    await this.rabbit.publish(OrderPaid, { orderId }, { messageId: `payment:${orderId}` });
    return { orderId };
  }

  @Get('orders/:id')
  async show(@Param('id', ParseUUIDPipe) id: string): Promise<OrderStatus> {
    const saga = await this.sagas.get<Order>('order.saga.queue', id.toLowerCase());
    if (!saga) throw new NotFoundException('There is no such order, or not yet');
    return {
      ...saga.state,
      state: saga.outcome ?? 'unpaid',
      refunded: await this.refunds.isRefunded(id),
      steps: saga.history.map(({ method }) => method ?? 'ignored'),
    };
  }

  @Get('products/:productId')
  async showProduct(@Param() { productId }: ProductRef): Promise<Product> {
    const product = await this.inventory.findProduct(productId);
    if (!product) throw new NotFoundException('There is no such product');
    return product;
  }
}
