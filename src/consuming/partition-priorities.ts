/** Each rank is widened by a random number below this, so that two instances hardly ever tie for a partition. */
const TIE_BREAK = 2 ** 20;

/**
 * The consumer priority of this instance for each partition. RabbitMQ 4 gives a partition to the consumer with the
 * highest one, so partitions spread with no coordination, and only those of an instance that comes or goes move. Every
 * instance shuffles the same ranks, which spreads more evenly than independent random numbers would.
 */
export function partitionPriorities(partitions: number): number[] {
  return Array.from({ length: partitions }, (_, rank) => ({ rank, position: Math.random() }))
    .toSorted((a, b) => a.position - b.position)
    .map(({ rank }) => (rank + 1) * TIE_BREAK + Math.floor(Math.random() * TIE_BREAK));
}
