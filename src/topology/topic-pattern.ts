/** The words of a routing key or a pattern. To the broker, the empty key has none. */
export function wordsOf(key: string): string[] {
  return key === '' ? [] : key.split('.');
}

/** As a topic exchange matches: `*` is one word and `#` is any number. Time is at most pattern × key. */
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
      // The latest `#` takes one more word, and the rest is tried again.
      at = lastHash + 1;
      word = ++afterHash;
    } else {
      return false;
    }
  }
  while (pattern[at] === '#') at++;
  return at === pattern.length;
}
