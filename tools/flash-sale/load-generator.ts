import type { OrdersService } from '../../sample-app/dist/flash-sale/orders.service.js';

/** Orders in flight are memory, so their number is fixed. */
const CUSTOMERS = 500;

/** Customers who each place their next order as soon as the last one is confirmed. */
export class LoadGenerator {
  accepted = 0;
  /** Why an order was refused. The crowd then goes home. */
  error: string | undefined;
  /** How long the orders took to arrive. Undefined while they still do. */
  seconds: number | undefined;
  private placed = 0;

  constructor(
    private readonly service: OrdersService,
    private readonly orders: number,
  ) {}

  /** Never rejects. */
  async run(): Promise<void> {
    const startedAt = performance.now();
    await Promise.all(Array.from({ length: CUSTOMERS }, () => this.placeOrders()));
    this.seconds = (performance.now() - startedAt) / 1000;
  }

  private async placeOrders(): Promise<void> {
    try {
      while (this.placed < this.orders && this.error === undefined) {
        await this.service.accept({ number: this.placed++, item: 'sneakers' });
        this.accepted += 1;
      }
    } catch (error) {
      this.error ??= (error as Error).message;
    }
  }
}
