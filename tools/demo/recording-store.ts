import type { PoolClient } from 'pg';
import { ShopStore } from '../../sample-app/dist/shop.store.js';

export interface Release {
  orderId: string;
  outcome: 'released' | 'left alone' | 'failed';
  at: number;
}

/** A ShopStore that records every coupon release, and can be told to fail the next one. */
export class RecordingStore extends ShopStore {
  readonly releases: Release[] = [];
  failsNext = false;

  override async release(tx: PoolClient, orderId: string): Promise<boolean> {
    if (this.failsNext) {
      this.failsNext = false;
      this.releases.push({ orderId, outcome: 'failed', at: Date.now() });
      throw new Error('The database is down');
    }
    const released = await super.release(tx, orderId);
    this.releases.push({ orderId, outcome: released ? 'released' : 'left alone', at: Date.now() });
    return released;
  }
}
