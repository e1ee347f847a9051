import { AfterEnd, On, OnTimeout, RabbitSaga, type SagaContext, StartedBy } from 'nestjs-warren/sagas';
import { Inventory } from './inventory.js';
import { Order, OrderPaid, OrderPlaced, type Payment, RefundRequested } from './order.contracts.js';

type Saga = SagaContext<Order>;

/** Each method is one transaction, and the methods of one order never overlap, so none of them checks for a race. */
@RabbitSaga('order.saga.queue', { state: Order })
export class OrderSaga {
  private readonly timeToPay = process.env.COUPON_TTL || '15s';

  constructor(private readonly inventory: Inventory) {}

  @StartedBy(OrderPlaced, (order) => order.id)
  async placed(order: Order, saga: Saga): Promise<void> {
    saga.state = order;
    if (!(await this.inventory.lockCoupon(saga.tx, order))) return saga.end('coupon-unavailable');
    if (await this.inventory.takeStock(saga.tx, order)) return saga.setTimeout('unpaid', this.timeToPay);
    await this.inventory.releaseCoupon(saga.tx, order);
    saga.end('sold-out');
  }

  @On(OrderPaid, (payment) => payment.orderId)
  async paid(_: Payment, saga: Saga): Promise<void> {
    await this.inventory.useCoupon(saga.tx, saga.state);
    saga.end('paid'); // This cancels the timeout.
  }

  @OnTimeout('unpaid')
  async unpaid(saga: Saga): Promise<void> {
    await this.inventory.releaseCoupon(saga.tx, saga.state);
    await this.inventory.returnStock(saga.tx, saga.state);
    saga.end('expired');
  }

  @AfterEnd(OrderPaid, (payment) => payment.orderId)
  paidLate(payment: Payment, saga: Saga): void {
    if (saga.outcome !== 'paid') saga.publish(RefundRequested, payment);
  }
}
