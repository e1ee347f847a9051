/** Matches a parameter such as `$1`, and the parts of a statement in which `$1` is only text. */
const TOKENS =
  /"(?:[^"]|"")*"|\b[Ee]'(?:[^'\\]|\\[^]|'')*'|'[^']*'|--.*|\/\*[^]*?\*\/|\$([A-Za-z_]\w*|)\$[^]*?\$\1\$|\w[\w$]*|\$\d+|\?/g;

const isParameter = (token: string): boolean => /^\$\d+$/.test(token);

/** Rewrites `$1`-style parameters as `?`, for Knex and MikroORM. The values are repeated and ordered to match. */
export function toQuestionMarks(text: string, values: unknown[]): [text: string, values: unknown[]] {
  const ordered: unknown[] = [];
  const rewritten = text.replace(TOKENS, (token) => {
    if (!isParameter(token)) return escapeQuestionMarks(token);
    ordered.push(values[Number(token.slice(1)) - 1]);
    return '?';
  });
  return [rewritten, ordered];
}

/** Knex cannot escape a `?` that follows a backslash, so a quoted name gets PostgreSQL's Unicode escapes instead. */
function escapeQuestionMarks(token: string): string {
  if (!token.startsWith('"') || !token.includes('?')) return token.replaceAll('?', '\\?');
  return `U&${token.replaceAll('\\', '\\\\').replaceAll('?', '\\003F')}`;
}

/** Doubles each `$` that is not a parameter, because Sequelize also looks for parameters inside quotes. */
export function escapeDollarSigns(text: string): string {
  return text.replace(TOKENS, (token) => (isParameter(token) ? token : token.replace(/\B\$/g, '$$$$')));
}
