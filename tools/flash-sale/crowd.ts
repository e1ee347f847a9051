import type { OrderDesk } from '../../sample-app/dist/flash-sale/order-desk.js';

/** Orders in flight are memory, so their number is fixed. */
const CUSTOMERS = 500;

/** Customers who each place their next order as soon as the last one is confirmed. */
export class Crowd {
  accepted = 0;
  /** Why an order was refused. The crowd then goes home. */
  refusal: string | undefined;
  /** How long the orders took to arrive. Undefined while they still do. */
  seconds: number | undefined;
  private placed = 0;

  constructor(
    private readonly desk: OrderDesk,
    private readonly orders: number,
  ) {}

  /** Never rejects. */
  async rush(): Promise<void> {
    const startedAt = performance.now();
    await Promise.all(Array.from({ length: CUSTOMERS }, () => this.shop()));
    this.seconds = (performance.now() - startedAt) / 1000;
  }

  private async shop(): Promise<void> {
    try {
      while (this.placed < this.orders && this.refusal === undefined) {
        await this.desk.accept({ number: this.placed++, item: 'sneakers' });
        this.accepted += 1;
      }
    } catch (error) {
      this.refusal ??= (error as Error).message;
    }
  }
}
