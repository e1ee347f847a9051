export interface SaleOptions {
  readonly orders: number;
  /** The number of writes per second above which the store fails. */
  readonly capacity: number;
}

const MAX_COUNT = 10_000_000;
const USAGE = 'Usage: npm run flash-sale [orders]';

/** Reads the options from the command's arguments and STORE_CAPACITY. Throws if they are invalid. */
export function readSaleOptions([orders = '200000', ...rest]: string[]): SaleOptions {
  if (rest.length > 0) throw new Error(`There is only one argument. ${USAGE}`);
  return {
    orders: countOf('The number of orders', orders),
    capacity: countOf('STORE_CAPACITY', process.env.STORE_CAPACITY || '2000'),
  };
}

function countOf(what: string, text: string): number {
  const count = /^\d+([,_]\d{3})*$/.test(text) ? Number(text.replace(/\D/g, '')) : 0;
  if (count >= 1 && count <= MAX_COUNT) return count;
  throw new Error(
    `${what} must be a whole number from 1 to ${formatCount(MAX_COUNT)}, not ${JSON.stringify(text)}.`,
  );
}

export function formatCount(value: number): string {
  return Math.round(value).toLocaleString('en-US');
}
