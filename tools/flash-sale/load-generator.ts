import type { OrdersService } from '../../sample-app/dist/flash-sale/orders.service.js';

/** The number of concurrent customers is fixed, which bounds the memory used by unconfirmed orders. */
const CUSTOMERS = 500;

/** Simulates customers who each place their next order as soon as the previous one is confirmed. */
export class LoadGenerator {
  accepted = 0;
  /** The error of the first order that failed. No more orders are placed after it. */
  error: string | undefined;
  /** How long it took to place all orders. Undefined until that has finished. */
  seconds: number | undefined;
  private placed = 0;

  constructor(
    private readonly service: OrdersService,
    private readonly orders: number,
  ) {}

  /** Places all orders. It never rejects: a failure is stored in `error`. */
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
