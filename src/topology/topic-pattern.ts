/** Splits a routing key or topic pattern into words. As in RabbitMQ, the empty key has no words. */
export function wordsOf(key: string): string[] {
  return key === '' ? [] : key.split('.');
}

/** Matches like a topic exchange: `*` is one word and `#` is zero or more. Runs in O(pattern × key) time. */
export function matchesTopic(pattern: readonly string[], key: readonly string[]): boolean {
  let at = 0;
  let lastHash = -1;
  let afterHash = 0;
  for (let word = 0; word < key.length;) {
    if (pattern[at] === '#') {
      lastHash = at++;
      afterHash = word;
    } else if (pattern[at] === '*' || pattern[at] === key[word]) {
      at++;
      word++;
    } else if (lastHash >= 0) {
      // Backtrack: let the most recent `#` match one more word, and retry the rest of the pattern.
      at = lastHash + 1;
      word = ++afterHash;
    } else {
      return false;
    }
  }
  while (pattern[at] === '#') at++;
  return at === pattern.length;
}
