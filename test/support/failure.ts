import { RabbitError } from 'nestjs-warren';

/** The `RabbitError` that a call rejects with. Any other outcome fails the test. */
export async function failureOf(call: Promise<unknown>) {
  const outcome = await call.then(
    () => new Error('The call succeeded'),
    (error: unknown) => error,
  );
  if (outcome instanceof RabbitError) return outcome;
  throw outcome;
}

export const upTo = (count: number) => Array.from({ length: count }, (_, index) => index);
