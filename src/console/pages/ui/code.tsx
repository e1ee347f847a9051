import type { VNode } from 'preact';
import type { Body } from '../../api-types.js';

const JSON_TOKEN = /("(?:[^"\\\n]|\\.)*":?)/;
const MAX_COLOURED_LENGTH = 20_000;

interface CodeProps {
  readonly label: string;
  readonly text: string;
  readonly format: Body['format'] | 'trace';
}

/** Text in a box that scrolls, by keyboard too. */
export function Code({ label, text, format }: CodeProps): VNode {
  const isColoured = format === 'json' && text.length <= MAX_COLOURED_LENGTH;
  return (
    <pre class={format} tabIndex={0} role="group" aria-label={label}>
      {isColoured ? text.split(JSON_TOKEN).map(colour) : text}
    </pre>
  );
}

function colour(part: string, index: number): VNode | string {
  return index % 2 === 0 ? part : <span class={part.endsWith(':') ? 'json-key' : 'json-string'}>{part}</span>;
}
