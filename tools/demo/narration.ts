import { setTimeout as sleep } from 'node:timers/promises';
import type { Coupon } from '../../sample-app/dist/shop.store.js';

export const TIME_TO_PAY_MS = 2_000;
const TIMEOUT_MS = 20_000;

export interface Shop {
  shopUrl: string;
}

export async function expectCoupon(app: Shop, couponId: string, expected: Coupon['state']): Promise<void> {
  const { state } = await http<Coupon>(app, 'GET', `/coupons/${couponId}`);
  report(state === expected, `GET /coupons/${couponId}: ${state}`);
}

export function report(isRight: boolean, observation: string): void {
  if (!isRight) throw new Error(`Wrong outcome: ${observation}`);
  console.log(`   ${observation}`);
}

export async function http<T>({ shopUrl }: Shop, method: string, path: string, body?: object): Promise<T> {
  const headers = { 'content-type': 'application/json' };
  const response = await fetch(shopUrl + path, { method, headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`Wrong outcome: ${method} ${path} gave ${await response.text()}`);
  return (await response.json()) as T;
}

export async function until<T>(what: string, read: () => Promise<T | undefined> | T | undefined): Promise<T> {
  for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await sleep(25)) {
    const found = await read();
    if (found) return found;
  }
  throw new Error(`Wrong outcome: no sign of ${what} within ${TIMEOUT_MS / 1000} s`);
}
